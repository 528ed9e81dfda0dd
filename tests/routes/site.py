"""What the route cases are written with.

A page is ``opens(route, *names of rows for its address, shows="text from those rows")``.
A form is a function under ``@submits(route)``, which calls ``site.submit`` and asserts what came of it.
"""

from urllib.parse import urlsplit

from django.contrib.messages import ERROR, get_messages
from django.core.files.uploadedfile import SimpleUploadedFile
from django.test import Client
from django.urls import resolve, reverse

from apps.accounts.models import User
from apps.audit.models import Entry
from apps.core.stamps import STAMP, stamp
from apps.jobs.models import Job
from tests.pages import form_in, forms_in

LEAD_ON = {"trends:worst"}  # these answer with a redirect
PAGES, FORMS = [], []  # (route, function of a Site)


def opens(route, *rows, shows, query=None):
    def case(site):
        arguments = [getattr(site.rows, name) for name in rows]
        page = site.open(route, *arguments, query=query(site.rows) if callable(query) else query)
        assert (shows.encode() if isinstance(shows, str) else shows) in page.getvalue()

    PAGES.append((route, case))


def submits(route):
    def register(case):
        FORMS.append((route, case))
        return case

    return register


def uploads(files):
    return [SimpleUploadedFile(name, data) for name, data in files.items()]


def _route_of(url):
    return resolve(urlsplit(url).path).view_name


def _shows_stored_values(form):
    return getattr(form, "stamp", stamp(None)) != stamp(None)


def _traces():
    return Entry.objects.count(), Job.objects.count()


class Site:
    """A logged-in browser. It checks what must hold for every page and every form."""

    def __init__(self, rows):
        self.rows, self.client, self.submitted = rows, Client(enforce_csrf_checks=True), set()
        self.user = User.objects.get(pk=rows.chief)
        self.client.force_login(self.user)

    def open(self, route, *arguments, query=None):
        page = self.client.get(reverse(route, args=arguments, query=query), follow=True)
        assert page.status_code == 200
        assert bool(page.redirect_chain) == (route in LEAD_ON), page.redirect_chain
        if "html" in page["Content-Type"]:
            forms = forms_in(page)
            assert {_route_of(form.action) for form in forms} <= {route for route, _ in FORMS}, (
                "a form has no case"
            )
            if forms[1:] and _shows_stored_values(page.context.get("form")):  # the first is Log out
                assert any(STAMP in form.values for form in forms), "the template leaves out form.stamp"
        return page

    def submit(self, page, button=None, /, **typed):
        """Fill in a form of this page and click twice. Gives the page that follows."""
        form = form_in(page, button)
        first = form.submit(button, **typed)
        refusal = first.context and getattr(first.context.get("form"), "errors", None)
        assert first.status_code in (200, 302) and not refusal, refusal
        traces = _traces()
        for file in (one for value in typed.values() if isinstance(value, list) for one in value):
            if isinstance(file, SimpleUploadedFile):
                file.seek(0)
        second = form.submit(button, **typed)
        assert (second.status_code, second.get("Location")) == (first.status_code, first.get("Location"))
        assert _traces() == traces, "the second click did something"

        following = self.client.get(second.url, follow=True) if second.status_code == 302 else second
        assert following.status_code == 200
        assert [str(said) for said in get_messages(following.wsgi_request) if said.level == ERROR] == []
        self.submitted.add(_route_of(form.action))
        return following
