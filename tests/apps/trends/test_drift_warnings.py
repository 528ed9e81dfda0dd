import pytest
from django.utils import timezone

from apps.audit.models import Entry
from apps.dashboard.completeness import Completeness
from apps.deliveries.models import Field
from apps.deliveries.services import mark_cut_short
from apps.incidents.models import Incident
from apps.incidents.selectors import open_incidents
from apps.machines.models import Machine
from apps.machines.services import record_service, set_limits
from apps.trends import services
from apps.trends.leaves import open_warnings
from apps.trends.models import DriftWarning, Summary
from tests.apps.trends.rows import day, noon


@pytest.fixture
def drifting(records):
    fields = records.drifting()
    services.rebuild_next_quarter()
    return fields


def test_today_names_the_leaf_while_it_is_still_within_tolerance(drifting, physicist_client):
    warning = open_warnings().get()
    assert (warning.bank, warning.pair, warning.kind, warning.first_day) == (1, 29, "offset", day(18))
    assert max(field.leaf_rms_mm for field in drifting) < warning.limit_mm == 0.35
    assert open_incidents().get().name == "Leaf A30"


def test_a_leaf_that_drifts_on_after_its_return_to_use_stays_on_today(drifting):
    assert not [notice for notice in Completeness().notices if "drifting since" in notice.text]
    Incident.objects.update(state="returned", ended_at=timezone.now())
    (notice,) = [notice for notice in Completeness().notices if "drifting since" in notice.text]
    assert "Leaf A30 of Linac 1 has been drifting since 2025-03-21" in notice.text and not notice.is_gap


def test_a_warning_goes_on_the_trail_once(drifting, records):
    records.field(noon(25), {(1, 29): 0.26})
    services.rebuild_next_quarter()
    assert open_warnings().get().last_day == day(25)
    assert Entry.objects.filter(action="drift.raised").count() == 1


def test_only_an_mlc_service_ends_it_and_the_leaf_then_has_a_new_baseline(drifting, records, physicist):
    record_service(physicist, records.machine, "output", day(25), "Output +1%")
    assert open_warnings().exists()

    record_service(physicist, records.machine, "mlc", day(25), "Motor changed")
    assert DriftWarning.objects.get().state == "serviced"
    assert Entry.objects.filter(action="drift.ended").count() == 1
    for number in range(26, 40):
        records.field(noon(number), {(1, 29): -0.12})
    services.rebuild_next_quarter()
    assert not open_warnings().exists()


def test_it_goes_when_its_fields_are_set_aside(drifting):
    for field in drifting[14:]:
        mark_cut_short(field.log)
    services.rebuild_next_quarter()
    assert not DriftWarning.objects.exists()


def test_looser_limits_do_not_end_it(drifting, machine, physicist):
    set_limits(
        physicist,
        machine,
        "",
        {"leaf_rms_tolerance_mm": 2, "leaf_rms_action_mm": 3, "leaf_offset_mm": 2},
        "Looser",
    )
    services.review_leaves(machine)
    assert open_warnings().get().first_day == day(18)


def test_a_stray_log_of_another_mlc_or_from_a_wrong_clock_hides_nothing(drifting, records):
    records.field(noon(24), pairs=80)
    records.field(timezone.now().replace(year=2099, day=1))
    while services.rebuild_next_quarter():
        pass
    assert open_warnings().get().pair == 29


def test_it_follows_fields_that_move_to_another_linac(drifting):
    other = Machine.objects.create(name="Linac 2")
    Field.objects.update(machine=other)
    while services.rebuild_next_quarter():
        pass
    assert open_warnings().get().machine == other
    assert set(Summary.objects.values_list("machine", flat=True)) == {other.pk}
