"""An upgrade backs up and then migrates, and every stored installation still opens."""

import json
import tarfile

import pytest

from tests.system.installation import Installation
from tests.system.stored import FACTS, MEANING, STORED, WALK


def test_an_upgrade_backs_up_first_and_an_older_release_refuses(tmp_path):
    with Installation(tmp_path) as site, site.database_running():
        site.run("upgrade")
        assert not (site.data / "backups").exists()
        site.sql("DROP TABLE django_session; DELETE FROM django_migrations WHERE app = 'sessions'")
        is_upgraded = "SELECT to_regclass('django_session') IS NOT NULL"

        unmounted = str(tmp_path / "share/backups")
        assert "Nothing was upgraded" in site.run("upgrade", status=1, QAPLATFORM_BACKUP_DIR=unmounted)
        assert site.sql(is_upgraded) == [(False,)]

        assert "Backed up to" in site.run("audit_verify")  # any command upgrades
        assert site.sql(is_upgraded) == [(True,)]
        (backup,) = site.data.glob("backups/before-upgrade-*.tar")
        with tarfile.open(backup) as tar:
            assert "sessions.0001_initial" not in json.load(tar.extractfile("backup.json"))["migrations"]

        site.sql("INSERT INTO django_migrations (app, name, applied) VALUES ('plans', '9999_later', now())")
        assert "belongs to a later release" in site.run("audit_verify", status=1)

    with Installation(tmp_path / "rolled back") as site:
        assert "Restored and verified" in site.run("restore", backup)


@pytest.mark.parametrize("backup", sorted(STORED.glob("*.tar")), ids=lambda path: path.stem)
def test_a_stored_installation_opens(backup, tmp_path):
    kept = json.loads(backup.with_suffix(".json").read_text())
    with Installation(tmp_path) as site, site.database_running():
        assert "Restored and verified" in site.run("restore", backup)
        found = json.loads(json.dumps({name: site.sql(FACTS[name]) for name in kept}))
        del found["plans"][len(kept["plans"]) :]  # an upgrade adds those that only a dose case held
        assert found == kept
        site.run("shell", "-c", WALK)
        if backup.stem == "0.3.0":
            site.run("shell", "-c", WALK.replace("walk", "predict_again"))
        if backup.stem == "0.1.0-clinic":
            site.run("shell", "-c", MEANING)
        site.run("verify")
