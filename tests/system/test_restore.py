"""Losing an installation and getting it back, with the commands that the manual shows."""

import os
import signal

from tests.system.installation import Installation
from tests.system.stored import STORED


def test_a_killed_restore_is_finished_and_checked_before_anything_opens_it(tmp_path):
    backup = STORED / "0.1.0.tar"
    with Installation(tmp_path) as site, site.database_running():
        site.hold("loaded")
        restore = site.start("restore", backup)
        os.kill(site.held(), signal.SIGKILL)
        restore.wait()
        assert site.sql("SELECT count(*) > 0 FROM plans_plan") == [(True,)]
        assert "run the same restore again" in site.run("upgrade", status=1)

        assert "Restored and verified" in site.run("restore", backup)
        assert site.sql("SELECT problem FROM operations_chore WHERE kind = 'check'") == [("",)]
        assert "is paused" in site.run("backup", status=1)
        assert "Resumed" in site.run("resume")


def test_an_encrypted_folder_backup_restores_with_the_private_key(tmp_path):
    key = tmp_path / "key.txt"
    with Installation(tmp_path / "lost") as site, site.database_running():
        variable, public_key = site.run("backup_key", key).splitlines()[-1].split("=")
        assert key.stat().st_mode & 0o777 == 0o600
        site.hold("small models only")
        assert "is encrypted" in site.run("backup", **{variable: public_key})
        (backup,) = site.data.glob("backups/nightly-*.tar.age")
        originals = site.sql("SELECT count(*) FROM files_storedfile")[0][0]
    with Installation(tmp_path / "new") as site:
        assert f"verified {originals} originals" in site.run("restore", backup, "--private-key", key)
