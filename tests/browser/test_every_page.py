"""Follows every link of the empty site, and has axe look at one page of each kind. test_demo.py does so too."""

from urllib.parse import urlsplit

import pytest
from axe_playwright_python.base import AXE_SCRIPT
from django.urls import resolve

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
