"""Real processes: an `ingest` that is killed, and large uploads that come at once."""

import os
import random
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from tests.system.installation import LOGS, PATIENCE_S, Installation
from tests.system.test_first_use import start


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("intake")
    with Installation(folder) as installation:
        yield installation


def test_a_killed_ingest_is_finished_by_the_next(site):
    folder = site.new_night()
    site.hold("analysed")
    first = site.ingest(folder)
    site.held()
    first.kill()
    first.wait()
    counts = site.outcome(site.ingest(folder))
    assert (counts["treatment_fields"], counts["predicted"], counts["unchanged_files"]) == (LOGS, LOGS, 0)


def test_two_uploads_of_800_files_at_once(site):
    site.supervisor, url, session = start(site)
    server, most_open = site.child("waitress"), 0
    token = session.get(f"{url}intake/upload/").cookies["csrftoken"]

    def upload(seed):
        content = random.Random(seed).randbytes(4000)  # together, too much to be held in memory
        files = [("uploads", (f"{seed}-{number}.jpg", content)) for number in range(800)]
        data = {"csrfmiddlewaretoken": token}
        return session.post(f"{url}intake/upload/", data, files=files, timeout=PATIENCE_S)

    with ThreadPoolExecutor() as pool:
        answers = [pool.submit(upload, seed) for seed in (1, 2)]
        while wait(answers, 0.05).not_done:
            most_open = max(most_open, len(os.listdir(f"/proc/{server}/fd")))  # noqa: PTH208
    assert ["/intake/runs/" in answer.result().url for answer in answers] == [True, True]
    assert site.sql("SELECT count(*) FROM intake_arrival WHERE name LIKE '%.jpg'") == [(1600,)]
    assert 0 < most_open < 200
