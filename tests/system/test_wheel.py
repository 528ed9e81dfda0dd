import json
import re
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from tests.system.installation import LOGS, ROOT, Installation, get


def test_installed_from_a_wheel_it_serves_pages_and_scores_logs(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    venv.create(prefix := tmp_path / "venv")
    pip = [
        sys.executable,
        "-m",
        "pip",
        "--python",
        prefix / "bin/python",
        "install",
        "--no-index",
        "--no-deps",
    ]
    subprocess.run([*pip, "--quiet", *tmp_path.glob("*.whl")], check=True)
    (packages,) = prefix.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))  # ours, to save the download

    for path in [*ROOT.glob("docs/*.md"), *ROOT.glob("docs/images/*"), ROOT / "CHANGELOG.md"]:
        assert (packages / "qaplatform" / path.relative_to(ROOT)).exists(), "the site serves the manual"

    environment = {"PYTHONPATH": "", "DJANGO_SETTINGS_MODULE": "qaplatform.settings"}
    with Installation(tmp_path / "clinic", [prefix / "bin/qaplatform"], **environment) as site:
        site.up()
        login = get(site.url)
        assets = re.findall(r'"(/static/[^"]+)"', login.text)
        assert "Log in" in login.text and assets
        for asset in [*assets, "/static/plotly/plotly.min.js"]:
            assert get(site.url + asset).status_code == 200, asset
        counts = site.outcome(site.ingest(site.new_night()))
        assert counts["treatment_fields"] == counts["predicted"] == LOGS
        shipped = sorted(
            json.loads(card.read_text())["name"] for card in ROOT.glob("ml_engine/weights/*/card.json")
        )
        assert sorted(name for (name,) in site.sql("SELECT name FROM registry_modelversion")) == shipped
    assert not Path(site.data, "postgres/cluster/postmaster.pid").exists()
