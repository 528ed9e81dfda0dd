import pytest

from apps.audit.models import Entry
from apps.machines.limits import LimitBook
from apps.machines.models import LimitSet
from apps.machines.services import set_limits
from ml_engine.errors import InputError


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
