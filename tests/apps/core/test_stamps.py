import pytest
from django import forms
from django.template import Context, Template
from django.utils import timezone

from apps.accounts.models import User
from apps.core.forms import form_page, posted
from apps.core.stamps import FIELD_CHANGED, STALE, refuse_if_changed
from apps.deliveries.models import Field
from apps.machines.limits import SETTINGS
from apps.machines.models import LimitSet
from ml_engine.errors import InputError
from tests.pages import form_in, open_form
from tests.simulated import a_plan, log_of, plan_file

LIMIT, OTHER_LIMIT = [name for name in SETTINGS if "action" in name and name.endswith("mm")][:2]


@pytest.fixture
def admin(client, make_user):
    client.force_login(make_user("chief", "administrator", "physicist"))
    return client


def test_an_earlier_form_does_not_switch_a_person_back_on(admin, physicist):
    earlier, later = (open_form(admin, physicist.get_absolute_url()) for _ in range(2))
    assert later.submit(is_active=False, roles=["viewer", "auditor"]).status_code == 302

    refusal = earlier.submit(full_name="New Name")
    assert STALE in refusal.text
    assert refusal.text.count(FIELD_CHANGED) == 2
    assert User.objects.get(pk=physicist.pk).full_name == ""

    assert form_in(refusal).submit().status_code == 302
    physicist.refresh_from_db()
    assert (physicist.full_name, physicist.is_active) == ("New Name", False)
    assert physicist.roles == ["viewer", "auditor"]


def test_an_earlier_form_does_not_put_a_limit_back(admin, machine):
    earlier, later = (open_form(admin, f"/machines/{machine.pk}/limits/") for _ in range(2))
    assert later.submit(reason="Theirs", **{LIMIT: 4}).status_code == 302
    refusal = earlier.submit(reason="Mine", **{OTHER_LIMIT: 5})
    assert STALE in refusal.text
    assert LimitSet.objects.count() == 1
    form_in(refusal).submit()
    assert LimitSet.objects.latest("id").values == {LIMIT: 4, OTHER_LIMIT: 5}


def test_an_earlier_form_does_not_undo_a_settled_link(admin, send):
    send(plan_file(a_plan()), log_of(a_plan()))
    field = Field.objects.get()
    earlier, later = (open_form(admin, f"/deliveries/{field.pk}/link/") for _ in range(2))
    assert later.submit(beam="none", reason="Theirs").status_code == 302
    assert STALE in earlier.submit(beam=field.beam_id, reason="Mine").text
    assert Field.objects.get().beam is None


def test_a_change_to_what_the_form_does_not_show_is_kept_and_refuses_nothing(admin, physicist):
    form = open_form(admin, physicist.get_absolute_url())
    User.objects.filter(pk=physicist.pk).update(last_login=timezone.now())
    assert form.submit(full_name="New Name").status_code == 302
    assert User.objects.get(pk=physicist.pk).last_login


class Suggesting(forms.Form):
    at = forms.CharField(initial=timezone.now)


def _stamp_in(html):
    return html.partition('name="stamp" value="')[2].partition('"')[0]


@pytest.mark.parametrize(("now", "status"), [((1, "linked"), 302), ((2, "linked"), 200)])
def test_a_stated_version_counts_and_a_suggestion_does_not(rf, now, status):
    def view(request, version):
        return form_page(request, Suggesting(**posted(request)), lambda _: "/", title="", stamp=version)

    shown = _stamp_in(view(rf.get("/"), (1, "linked")).text)
    assert view(rf.post("/", {"at": "noon", "stamp": shown}), now).status_code == status


def test_a_button_can_state_a_version(rf):
    button = Template('{% include "core/post_button.html" with stamp_of=state %}')
    request = rf.post("/", {"stamp": _stamp_in(button.render(Context({"state": 0})))})
    refuse_if_changed(request, 0)
    with pytest.raises(InputError, match="Nothing was saved"):
        refuse_if_changed(request, 1)
