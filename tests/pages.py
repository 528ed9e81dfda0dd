"""Reads a page's forms and sends them as a browser would, hidden values and all."""

from dataclasses import dataclass, field
from html.parser import HTMLParser
from urllib.parse import urldefrag, urljoin

from django.test import Client


@dataclass
class PageForm:
    client: Client
    action: str
    values: dict = field(default_factory=dict)  # what it sends untouched, as lists
    choices: dict = field(default_factory=dict)  # every control's name, with the values that it offers
    buttons: dict = field(default_factory=dict)  # what each adds, by its label

    def offer(self, control, value, is_sent):
        if "name" in control and "disabled" not in control:
            self.choices.setdefault(control["name"], []).append(value)
            if is_sent:
                self.values.setdefault(control["name"], []).append(value)

    def read_input(self, control):
        if control.get("type") in ("checkbox", "radio"):
            self.offer(control, control.get("value", "on"), "checked" in control)
        else:
            self.offer(control, control.get("value") or "", control.get("type") != "file")

    def submit(self, button=None, /, follow=False, **typed):
        """Send it, with some values changed. False unticks a box. Send it again for a double click."""
        assert set(typed) <= set(self.choices), f"The form has only {sorted(self.choices)}"
        data = self.values | (self.buttons[button] if button else {}) | typed
        sent = {name: value for name, value in data.items() if value is not False}
        return self.client.post(self.action, sent, follow=follow)


class _Reader(HTMLParser):
    def __init__(self, client, url):
        super().__init__()
        self.client, self.url, self.forms = client, url, []
        self.by_id, self.outside = {}, []  # for inputs that name their form
        self.form, self.control, self.text = None, {}, ""

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        if tag == "form" and given.get("method") == "post":
            self.form = PageForm(self.client, urldefrag(urljoin(self.url, given.get("action", ""))).url)
            self.forms.append(self.form)
            self.by_id[given.get("id", "")] = self.form
        elif tag == "input" and "form" in given:
            self.outside.append(given)
        elif self.form and tag == "input":
            self.form.read_input(given)
        elif self.form and tag in ("select", "textarea", "button"):
            self.control, self.text = given, ""
        elif self.form and tag == "option":
            name, is_chosen = self.control["name"], "selected" in given
            if "multiple" not in self.control and (is_chosen or name not in self.form.choices):
                self.form.values.pop(name, None)  # the first option stands until one is selected
                is_chosen = True
            self.form.offer(self.control, given["value"], is_chosen)

    def handle_data(self, data):
        self.text += data

    def handle_endtag(self, tag):
        if tag == "form":
            self.form = None
        elif self.form and tag == "textarea":
            self.form.offer(self.control, self.text.removeprefix("\n"), True)
        elif self.form and tag == "button":
            adds = {self.control["name"]: self.control.get("value", "")} if "name" in self.control else {}
            self.form.buttons[" ".join(self.text.split())] = adds


def forms_in(response):
    """The POST forms of a page that the test client fetched."""
    reader = _Reader(response.client, response.wsgi_request.get_full_path())
    reader.feed(response.text)
    for control in reader.outside:
        reader.by_id[control["form"]].read_input(control)
    return reader.forms


def form_in(response, button=None):
    """The first form with that button; without one, the page's only form besides Log out."""
    forms = forms_in(response)
    found = [form for form in forms if (button in form.buttons if button else "Log out" not in form.buttons)]
    assert len(found) == 1 or (found and button), f"The buttons are {[list(form.buttons) for form in forms]}"
    return found[0]


def open_form(client, url, button=None):
    response = client.get(url, follow=True)
    assert response.status_code == 200
    return form_in(response, button)
