"""The site's help links, and the manual's own links, lead to pages and headings that exist."""

import re
import tomllib
from html import unescape
from urllib.parse import unquote, urlsplit

from django.urls import get_resolver, resolve

from apps.manual import pages
from apps.manual.contents import HELP, PARTS
from tests.routes.test_cases import route_names

ROUTES = set(route_names(get_resolver().url_patterns))


def leads_somewhere(address):
    parts = urlsplit(address)
    match = resolve(parts.path)
    if match.view_name == "manual:image":
        return match.kwargs["name"] in pages.images()
    if match.view_name == "manual:contents":
        return True
    name, anchor = match.kwargs["name"], unquote(parts.fragment)
    return name in pages.sources() and (not anchor or f'id="{anchor}"' in pages.page(name).html)


def test_every_help_link_resolves():
    assert [place for place in HELP.values() if not leads_somewhere(pages.url_of(place))] == []
    assert not leads_somewhere(pages.url_of("daily-use#no-such-heading"))


def test_every_page_has_help_and_all_help_has_a_page():
    """Put what is missing in apps/manual/contents.py."""
    apps = {route.partition(":")[0] for route in ROUTES}
    assert apps - HELP.keys() == {"api", "manual"}
    assert HELP.keys() - apps - ROUTES == set()


def test_every_link_in_the_manual_resolves():
    broken, count = [], 0
    for name in pages.sources():
        page = pages.page(name)
        for link in map(unescape, re.findall(r'<(?:a href|img src)="([^"]*)"', page.html)):
            if not urlsplit(link).scheme:
                count += 1
                if not (link and leads_somewhere(page.url + link if link.startswith("#") else link)):
                    broken.append((name, link))
    assert broken == []
    assert count > 50


def test_links_to_source_files_resolve_in_the_repository_and_are_plain_text_on_the_site():
    linked = [
        path.parent / link
        for path in pages.sources().values()
        for link in re.findall(r"\]\((\.\./[^)#]+)", path.read_text())
    ]
    assert linked and [path for path in linked if not path.exists()] == []
    html = pages.page("installation").html
    assert "docker/roles.sql" in html
    assert html.count("<a ") == html.count("</a>") and 'roles.sql"' not in html


def test_the_contents_name_every_page_once():
    assert {name for names in PARTS.values() for name in names} <= pages.sources().keys()
    listed = [page.url for part in pages.contents().values() for page in part]
    assert sorted(listed) == sorted(map(pages.url_of, pages.sources()))


def test_a_pages_help_is_its_own_section_or_else_its_apps(physicist_client):
    for address, place in (("/trends/control/", "trends:control"), ("/jobs/", "jobs")):
        assert f'<a href="{pages.url_of(HELP[place])}">Help</a>' in physicist_client.get(address).text
    assert '<a href="/manual/">Help</a>' in physicist_client.get("/no-such-page/").text


def test_the_docker_image_is_given_every_file_that_the_wheel_needs():
    wheel = tomllib.loads((pages.ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"][
        "wheel"
    ]
    let_in = (pages.ROOT / "docker/Dockerfile.dockerignore").read_text().split()
    assert {"docs", "CHANGELOG.md"} <= wheel["force-include"].keys()
    assert [path for path in wheel["force-include"] if f"!{path}" not in let_in] == []
