"""Every page, found from the URL tree so that none can be forgotten: anonymous, forbidden and allowed."""

import re
import subprocess
import sys

import pytest
from django.urls import URLResolver, get_resolver

from apps.core.access import ABILITIES, Can, is_public, needed_for

# These check a token or a session themselves, and have tests of their own.
PUBLIC = re.compile(r"/(accounts/log(in|out)/|healthz|metrics|api/.*)")


def routes(patterns, prefix="/"):
    for entry in patterns:
        path = prefix + re.sub(r"<[^>]+>", "999999", str(entry.pattern))
        if isinstance(entry, URLResolver):
            yield from routes(entry.url_patterns, path)
        else:
            yield path, entry.callback


ROUTES = dict(routes(get_resolver().url_patterns))
GUARDED = [path for path, view in ROUTES.items() if not is_public(view)]


def test_nothing_else_is_public():
    assert [path for path in ROUTES if path not in GUARDED and not PUBLIC.fullmatch(path)] == []


@pytest.mark.parametrize("path", GUARDED)
def test_route_follows_the_roles(path, client, make_user):
    needed = needed_for(ROUTES[path])
    assert needed, "the view does not say what it requires"
    for send in (client.get, client.post):
        assert send(path)["Location"].startswith("/accounts/login/")
    for role, abilities in ABILITIES.items():
        user = make_user(role, role)
        for send in (client.get, client.post):
            client.force_login(user)
            status = send(path).status_code
            if needed in abilities | {Can.OWN_ACCOUNT}:
                assert status in {200, 302, 400, 404, 405}, role
            else:
                assert status == 403, role


def test_the_site_starts_without_the_heavy_libraries():
    script = (
        "import sys, qaplatform.wsgi, qaplatform.urls;"
        "print(sorted({'torch', 'numba', 'scipy', 'pylinac', 'lightgbm', 'matplotlib', 'pydicom'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"
