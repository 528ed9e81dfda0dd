import pytest

from apps.audit.models import Entry
from apps.core.stamps import STALE
from apps.machines.limits import LimitBook
from apps.machines.models import LimitSet
from apps.machines.services import set_limits
from ml_engine.errors import InputError
from tests.pages import form_in, open_form


def test_a_techniques_limits_lie_over_the_machines_and_those_over_the_defaults(physicist, machine):
    set_limits(
        physicist, machine, "", {"rate_tolerance_percent": 97, "rate_criteria": "3%/3mm"}, "Our process"
    )
    set_limits(physicist, machine, "vmat", {"rate_tolerance_percent": 93}, "Arcs run lower")
    book = LimitBook()
    found = [
        book.rates(*key).rate_tolerance_percent
        for key in ((machine.pk, "vmat"), (machine.pk, "static"), (None, ""))
    ]
    assert found == [93, 97, 95]
    assert book.rates(machine.pk, "vmat").criteria.distance_mm == 3


def test_a_tighter_action_level_pulls_a_default_tolerance_with_it(physicist, machine):
    set_limits(physicist, machine, "", {"leaf_rms_action_mm": 0.2, "rate_action_percent": 96}, "Tight")
    values = LimitBook().every_value(machine.pk, "vmat", "dynalog")
    assert (values["leaf_rms_tolerance_mm"], values["rate_tolerance_percent"]) == (0.2, 96)


def test_limits_that_contradict_each_other_are_refused(physicist, machine):
    with pytest.raises(InputError, match="before the action level"):
        set_limits(physicist, machine, "", {"mu_tolerance_percent": 3, "mu_action_percent": 2}, "A slip")
    assert not LimitSet.objects.exists()


def test_the_page_changes_limits_with_a_reason_on_the_trail(physicist_client, machine):
    physicist_client.post(
        f"/machines/{machine.pk}/limits/?technique=vmat", {"holds_tolerance": 200, "reason": "Gating"}
    )
    entry = Entry.objects.get(action="limits.changed")
    assert (entry.reason, entry.details) == ("Gating", {"before": {}, "after": {"holds_tolerance": 200}})
    assert "200.0 *" in physicist_client.get(machine.get_absolute_url()).text


@pytest.mark.parametrize(
    "values",
    [{"leaf_rms_tolerance_mm": 1.2}, {"rate_tolerance_percent": 85}, {"gamma_tolerance_percent": 80}],
)
def test_a_tolerance_beyond_the_default_action_level_is_refused(physicist, machine, values):
    with pytest.raises(InputError, match="Set the action level too"):
        set_limits(physicist, machine, "", values, "Looser")
    assert not LimitSet.objects.exists()


def test_a_tolerance_is_held_against_the_action_level_of_the_machines_own_logs(physicist, machine):
    machine.log_format = "dynalog"
    set_limits(physicist, machine, "vmat", {"leaf_rms_tolerance_mm": 2.0}, "An old MLC")
    found = [LimitBook().delivery(machine.pk, "vmat", logs) for logs in ("dynalog", "trajectory")]
    assert [(one.leaf_rms_tolerance_mm, one.leaf_rms_action_mm) for one in found] == [(2.0, 2.5), (0.8, 0.8)]


def test_a_stored_tolerance_never_loosens_the_default_action_level(physicist, machine):
    LimitSet.objects.create(machine=machine, values={"rate_tolerance_percent": 85}, set_by=physicist)
    assert LimitBook().rates(machine.pk).rate_action_percent == 90


def test_an_older_page_does_not_undo_a_colleagues_limits(physicist_client, physicist, machine):
    earlier = open_form(physicist_client, f"/machines/{machine.pk}/limits/")
    set_limits(physicist, machine, "", {"rate_tolerance_percent": 97}, "Tighter")
    refused = earlier.submit(holds_tolerance=60, reason="Gating")
    assert STALE in refused.text and LimitSet.objects.count() == 1
    form_in(refused).submit()
    assert LimitSet.objects.last().values == {"rate_tolerance_percent": 97, "holds_tolerance": 60}


def test_the_machines_page_shows_each_change_of_its_limits(physicist_client, physicist, machine):
    set_limits(physicist, machine, "", {"mu_action_percent": 3}, "An old chamber")
    set_limits(physicist, machine, "vmat", {"mu_action_percent": 4}, "Arcs")
    set_limits(physicist, machine, "", {"holds_tolerance": 60}, "Gating, and a new chamber")
    response = physicist_client.get(machine.get_absolute_url())
    assert [change.lines for change in response.context["history"]] == [
        ["MU error, action (%): 3 → default", "Beam holds, tolerance: default → 60"],
        ["MU error, action (%): default → 4"],
        ["MU error, action (%): default → 3"],
    ]
    assert "An old chamber" in response.text
