"""Opens every page on real rows, and submits every form with valid data."""

import pkgutil
from importlib import import_module

import pytest
from django.db import connection, transaction
from django.urls import URLResolver, get_resolver

from tests.routes import cases
from tests.routes.rows import make_rows
from tests.routes.site import FORMS, PAGES, Site

for module in pkgutil.iter_modules(cases.__path__):
    import_module(f"{cases.__name__}.{module.name}")


def route_names(patterns, namespace=""):
    for entry in patterns:
        if isinstance(entry, URLResolver):
            yield from route_names(entry.url_patterns, entry.namespace or namespace)
        else:
            yield f"{namespace}:{entry.name}"


def each(found):
    return pytest.mark.parametrize(("route", "case"), found, ids=[route for route, _ in found])


@pytest.fixture(scope="module")
def rows(django_db_setup, django_db_blocker):
    """Made once, in a transaction around those of the tests."""
    with django_db_blocker.unblock(), transaction.atomic():
        made = make_rows()
        connection.check_constraints()  # seals the audit entries, as a commit would
        yield made
        transaction.set_rollback(True)


@pytest.fixture
def site(rows, db, monkeypatch, tmp_path):
    site = Site(rows)
    site.monkeypatch, site.folder = monkeypatch, tmp_path
    return site


def test_every_route_has_a_case():
    """Add the missing one to its app's file in tests/routes/cases."""
    assert set(route_names(get_resolver().url_patterns)) == {route for route, _ in PAGES + FORMS}


@each(PAGES)
def test_page(site, route, case):
    case(site)


@each(FORMS)
def test_form(site, route, case):
    case(site)
    assert route in site.submitted
