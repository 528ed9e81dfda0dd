"""A real browser on the live site. Any script error, or request to another host, fails the test."""

import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from tests.support import PASSWORD


@pytest.fixture(scope="module")
def browser():
    programs = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")  # lightest first
    chromium = next(filter(None, map(shutil.which, programs)), None)
    if not chromium and not os.environ.get("CI"):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])


@pytest.fixture
def site_url(live_server, transactional_db):
    return live_server.url


@pytest.fixture
def page(browser, site_url):
    context = browser.new_context(base_url=site_url, viewport={"width": 1366, "height": 850})
    context.set_default_timeout(60_000)
    page, faults = context.new_page(), []
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    local = (site_url, "data:", "blob:")
    page.on("request", lambda request: request.url.startswith(local) or faults.append(request.url))
    page.on("response", lambda response: response.status < 500 or faults.append(response.url))
    yield page
    context.close()
    assert faults == []


@pytest.fixture
def log_in(page):
    def log_in(user, password=PASSWORD):
        page.context.clear_cookies()
        page.goto("/accounts/login/")
        page.get_by_label("User name").fill(user.username)
        page.get_by_label("Password").fill(password)
        page.get_by_role("button", name="Log in").click()
        page.get_by_role("button", name="Log out").wait_for()

    return log_in


@pytest.fixture
def menu(page):
    """Goes to a page by way of its section in the menu."""

    def menu(section, label):
        page.get_by_role("navigation", name="Main").get_by_role("link", name=section).click()
        page.get_by_role("navigation", name="In this section").get_by_role("link", name=label).click()

    return menu


@pytest.fixture
def look(page):
    """Waits for the page's charts. With SCREENSHOTS naming a folder, saves it at laptop and tablet width."""

    def look(name):
        page.wait_for_load_state()
        page.locator(".qa-loading").first.wait_for(state="detached")
        page.wait_for_function(
            "() => [...document.querySelectorAll('.qa-chart')].every(c => c.querySelector('.main-svg'))"
        )
        if folder := os.environ.get("SCREENSHOTS"):
            for suffix, width in (("-tablet", 820), ("", 1366)):
                page.set_viewport_size({"width": width, "height": 850})
                page.wait_for_timeout(500)
                page.screenshot(path=Path(folder, f"{name}{suffix}.png"), full_page=True)

    return look
