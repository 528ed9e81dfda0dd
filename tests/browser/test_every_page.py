"""Follows every link of the site, empty and with the demo clinic, and has axe look at one page of each kind."""

from urllib.parse import urlsplit

import pytest
from axe_playwright_python.base import AXE_SCRIPT
from django.db.models import Min
from django.urls import resolve

from apps.deliveries.models import Field
from apps.demo import story
from apps.demo.clinic import Demo
from apps.dose.models import DosePrediction
from apps.intake import folders
from apps.review.models import Review, Status
from apps.scans.models import ScanSet
from apps.trends.models import DriftWarning
from ml_engine.progress import silent

SERIOUS_FAULTS = """async () => (await axe.run({resultTypes: ["violations"]})).violations
    .filter(fault => ["serious", "critical"].includes(fault.impact))
    .map(fault => `${fault.id}: ${fault.nodes[0].html.slice(0, 160)}`)"""
LINKS = """() => [...document.querySelectorAll("a[href]")].map(link => link.href)"""
TOO_WIDE = "() => document.documentElement.scrollWidth > innerWidth"


def crawl(page, look, prefix):
    """The faults found, and the names of the pages seen."""
    faults, seen, queue = {}, set(), ["/"]
    while queue:
        url = queue.pop(0)
        if (name := resolve(urlsplit(url).path).view_name) in seen or "export=" in url:
            continue
        seen.add(name)
        answer = page.request.get(url)
        assert answer.ok, url
        if "html" not in answer.headers["content-type"]:
            continue
        page.goto(url)
        look(f"{prefix}-{name.replace(':', '-')}")
        queue += page.evaluate(LINKS)
        page.evaluate(AXE_SCRIPT)
        found = page.evaluate(SERIOUS_FAULTS)
        page.set_viewport_size({"width": 820, "height": 850})
        page.wait_for_function(f"() => !({TOO_WIDE})()")
        page.set_viewport_size({"width": 1366, "height": 850})
        if found:
            faults[name] = found
    return faults, seen


@pytest.fixture
def chief(make_user):
    return make_user("chief", "physicist", "administrator")


def test_the_empty_site(page, log_in, look, chief, machine):
    log_in(chief)
    faults, seen = crawl(page, look, "empty")
    assert faults == {}
    assert {"review:list", "trends:overview", "operations:status", "accounts:add"} <= seen


def test_the_demo_clinic(page, log_in, look, chief, run_jobs, settings, monkeypatch, tmp_path):
    settings.DEMO, settings.DATA_DIR = True, tmp_path
    monkeypatch.setattr(folders, "SETTLE_S", 0)
    Demo(lambda group: run_jobs(), silent).populate("a long demo password")

    statuses = set(Review.objects.values_list("status", flat=True))
    assert set(Status) - statuses == {Status.NOT_ASSESSED, Status.REPLAN}
    assert not Review.objects.filter(reason__contains="more than planned")
    assert ScanSet.objects.exists()
    assert DosePrediction.objects.exists()
    warning = DriftWarning.objects.get(machine__name=story.DRIFT_LINAC, bank=1, pair=story.DRIFT_LEAF[1])
    over_limit = Field.objects.filter(reason__startswith="Leaf 30 ").aggregate(first=Min("delivered_at"))[
        "first"
    ]
    assert (over_limit.date() - warning.first_day).days >= 7
    machine_months = len(story.LINACS) * -story.FIRST_DAY / 22
    assert DriftWarning.objects.exclude(pk=warning.pk).count() < machine_months

    log_in(chief)
    assert "Demo." in page.get_by_role("complementary").inner_text()
    faults, seen = crawl(page, look, "full")
    assert faults == {}
    assert {"review:plan", "review:field", "review:report", "audit:entry", "intake:arrival"} <= seen
