"""`up --demo`, as a newcomer runs it. It is slow to fill, so these tests share one start, and the last stops it."""

import signal
from types import SimpleNamespace

import pytest
import requests

from apps.demo import story
from tests.browser.test_every_page import crawl
from tests.system.installation import STOP_S, Installation, get
from tests.system.test_first_use import start_up


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    with Installation(folder, DATABASE_URL=f"host={folder}/no-server dbname=real") as site:
        up, url, password = start_up(site, "--demo")
        del site.environment["DATABASE_URL"]
        site.environment["QAPLATFORM_DATA_DIR"] = str(site.data / "demo")  # later commands are the demo's
        yield SimpleNamespace(site=site, up=up, url=url.rstrip("/"), password=password)


@pytest.fixture
def site_url(demo):
    return demo.url


@pytest.fixture
def today(page, log_in, demo):
    log_in(SimpleNamespace(username="admin"), demo.password)
    return page


def test_today_is_short_and_tells_the_story(today):
    assert "Demo." in today.get_by_role("complementary").inner_text()
    said = today.get_by_role("main").inner_text()
    for cause in ("Linac A: Leaf bank A, 1 mm too open", "Linac B: Leaf A30", "Commission a beam model"):
        assert said.count(cause) == 1
    assert said.count("The delivered dose of 1 plan was beyond the action limit") == 1
    assert "was not sent" not in said and "before it was checked" not in said
    rows = today.locator("#worklist tbody tr").all_inner_texts()
    statuses = ["Failed measurement", "Failed dose check", "Signature due", "To measure"]
    assert len(rows) == len(statuses)
    for row, status in zip(rows, statuses, strict=True):
        assert status in row and "Simulated" in row


def test_a_failed_fence_stops_clearance_and_parts_from_the_logs(today):
    stopped = "No model clears a plan on Linac A while its incident is open: Leaves, picket fence failed at pair 24."
    today.locator("#worklist tr", has_text="To measure").get_by_role("link", name="Adrenal").click()
    today.get_by_text(stopped).get_by_role("link").click()
    assert not today.get_by_role("link", name="Sign the return to use").count()
    today.get_by_role("link", name="Picket fence failed at pair 24").click()
    assert "suspect the encoder" in today.locator("#leaves tr", has_text="Failed").inner_text()


def test_one_fault_matters_to_a_sliding_window_and_not_to_open_fields(demo):
    rows = demo.site.sql(
        "SELECT m.name, d.technique, d.verdict, count(*) FROM dose_checks_delivereddose d"
        " JOIN machines_machine m ON m.id = d.machine_id WHERE state = 'current' AND NOT in_water GROUP BY 1, 2, 3"
    )
    assert set(rows) == {
        ("Linac A", "sliding_window", "action", 1),
        ("Linac A", "sliding_window", "within", 7),
        ("Linac A", "static", "within", 4),
        ("Linac B", "static", "within", 6),
        ("Linac B", "vmat", "within", 5),
    }


def test_the_drifting_leaf_was_seen_a_week_before_it_passed_its_limit(demo):
    warnings = demo.site.sql(
        "SELECT m.name, bank, pair, first_day FROM trends_driftwarning JOIN machines_machine m ON m.id = machine_id"
    )
    (first_day,) = (day for *leaf, day in warnings if leaf == [story.DRIFT_LINAC, *story.DRIFT_LEAF])
    ((over_limit,),) = demo.site.sql(
        "SELECT min(delivered_at) FROM deliveries_field WHERE reason LIKE 'Leaf 30 %'"
    )
    assert (over_limit.date() - first_day).days >= 7
    machine_months = len(story.LINACS) * -story.FIRST_DAY / 22
    assert len(warnings) - 1 < machine_months


def test_no_job_failed_and_the_other_parts_have_something_to_show(demo):
    assert demo.site.sql("SELECT kind, error FROM jobs_job WHERE state = 'failed'") == []
    for table in ("scans_scanset", "dose_doseprediction"):
        assert demo.site.sql(f"SELECT EXISTS (SELECT FROM {table})") == [(True,)]


def test_every_kind_of_page(today, look):
    faults, seen = crawl(today, look, "full")
    assert faults == {}
    assert {"review:plan", "review:field", "review:report", "audit:entry", "intake:arrival"} <= seen
    assert {"dose_checks:check", "dose_checks:fraction", "incidents:detail"} <= seen


def test_it_ran_apart_from_real_data_and_ctrl_c_stops_it_all(demo):
    demo.up.send_signal(signal.SIGINT)
    assert demo.up.wait(STOP_S) == 0
    assert [path.name for path in demo.site.data.iterdir()] == ["demo"]
    assert not (demo.site.data / "demo/postgres/cluster/postmaster.pid").exists()
    with pytest.raises(requests.ConnectionError):
        get(demo.url)
    assert "DEMO = True" in demo.site.run("diffsettings")
