"""The README's commands, as a newcomer runs them."""

import itertools
import re

import requests

from tests.servers import free_port
from tests.system.installation import Installation


def start_up(site, *options):
    """`up`, with the address and the password that it printed."""
    up = site.start("up", "--port", free_port(), *options)
    said = "".join(itertools.takewhile(lambda line: "Ctrl-C" not in line, up.stdout))
    url, password = (re.search(rf"{label}: +(\S+)", said)[1] for label in ("Address", "Password"))
    return up, url, password


def start(site):
    """`up`, its address, and a browser's session that has logged in."""
    up, url, password = start_up(site)
    session = requests.Session()
    session.trust_env = False
    token = session.get(url).cookies["csrftoken"]
    login = {"username": "admin", "password": password, "csrfmiddlewaretoken": token}
    session.post(f"{url}accounts/login/", login)
    return up, url, session


def test_real_logs_go_through_celery_to_predictions_on_today(tmp_path, real_data):
    folder = real_data / "logs/truebeam-m120"
    with Installation(tmp_path) as site:
        counts = site.outcome(site.ingest(folder))
        keys = ("treatment_fields", "predicted", "imaging_logs", "duplicates", "waiting", "rejected")
        assert [counts[key] for key in keys] == [25, 25, 15, 0, 0, 0]
        _, url, session = start(site)
        today = session.get(url).text
        assert "25 scored" in today
        assert "Measure" in today
        assert "Delivery fault" not in today
        assert site.outcome(site.ingest(folder))["treatment_fields"] == 0
        assert "intact" in site.run("audit_verify")
