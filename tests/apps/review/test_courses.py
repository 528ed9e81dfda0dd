"""What a plan's deliveries add up to over its course."""

import struct
from dataclasses import replace
from datetime import timedelta

import pytest

from apps.deliveries.models import Field
from apps.deliveries.services import announce, relinking
from apps.review.models import Kind, Review, Status
from ml_engine.delivery.model import BeamInGroup
from tests.apps.review.cases import (
    decide,
    elekta_plan,
    measure,
    standing,
    status,
    stored,
    trf_of,
)
from tests.simulated import MONDAY, a_plan, fraction_of, log_of, plan_file


def test_more_fractions_than_planned_reopen_the_plan(send, physicist):
    plan = replace(a_plan(beams=1), fractions_by_group={1: 3})
    send(plan_file(plan), *(fraction_of(plan, day) for day in range(3)))
    measure(stored(plan), 99, measured_at=MONDAY)
    decide(physicist, stored(plan), Kind.ACCEPT, "")
    send(fraction_of(plan, 3))
    assert status(stored(plan)) == Status.DELIVERY_FAULT
    assert not decide(physicist, stored(plan)).needs_second  # the first was of the phantom
    send(fraction_of(plan, 4))
    assert "2 fractions more than planned" in Review.objects.get().reason
    assert decide(physicist, stored(plan)).needs_second


@pytest.mark.parametrize(("groups", "is_too_much"), [((1, 1, 2, 2), False), ((1, 1, 1, 1), True)])
def test_a_beam_in_two_groups_is_counted_by_its_mu(send, groups, is_too_much):
    plan = a_plan(beams=1)
    beam = replace(plan.beams[0], other_groups=(BeamInGroup(2, 0.5 * plan.beams[0].delivery.total_mu),))
    plan = replace(plan, beams=(beam,), fractions_by_group={1: 2, 2: 2})
    logs = (log_of(replace(plan, beams=(beam.in_group(n),)), day=day) for day, n in enumerate(groups))
    send(plan_file(plan), *logs)
    assert set(Field.objects.values_list("verdict", "link")) == {("clean", "linked")}
    assert (status(stored(plan)) == Status.DELIVERY_FAULT) == is_too_much


def test_a_completed_interruption_is_clean_everywhere_however_many_fields_follow(send, physicist):
    plan = replace(a_plan(beams=1), fractions_by_group={1: None})
    send(plan_file(plan), log_of(plan, version="4.0", stop_at=0.4))
    assert Field.objects.get().verdict == "action"
    send(log_of(plan, minute=5, version="4.0", start_at=0.4), log_of(plan, day=1))
    assert set(Field.objects.values_list("verdict", flat=True)) == {"clean"}
    latest, copies = Field.objects.values().first(), range(1, 1100)
    Field.objects.bulk_create(
        Field(**latest | {"id": None, "index": n, "delivered_at": latest["delivered_at"] + timedelta(days=n)})
        for n in copies
    )
    announce([], [stored(plan).pk])
    assert stored(plan).delivered_fractions.count() == 1101
    assert status(stored(plan)) == Status.MEASURE
    relinking.settle(physicist, [Field.objects.get(resumed=True)], None, "Another patient's")
    assert Field.objects.get(whole=False, resumed=False).verdict == "action"


@pytest.mark.parametrize("step", [1, -1])
def test_half_a_trf_gives_way_to_the_whole_from_anywhere(send, step):
    plan = elekta_plan()
    ((name, data),) = trf_of(plan).items()
    row_bytes = 8 + 2 * struct.unpack_from("<i", data, data.index(b"0001") + 16)[0]
    half = data[: len(data) - len(data) // 2 // row_bytes * row_bytes]
    send(plan_file(plan))
    for files in [{name: half}, {f"copied {name}": data}][::step]:
        send(files)
    assert sorted(Field.objects.values_list("cut_short", "whole")) == [(False, True), (True, False)]
    assert status(stored(plan)) < Status.NOT_ASSESSED
    assert not any(point.status == Status.DELIVERY_FAULT for point in standing(stored(plan)).points)


def test_a_fraction_keeps_its_row_when_an_earlier_log_comes_late(desk, send):
    send(log_of(desk.simulated, 1, day=1))
    (fraction,) = desk.plan.delivered_fractions.all()
    assert (fraction.number, len(fraction.missing_beams), fraction.is_regular) == (1, 1, False)
    send(fraction_of(desk.simulated), log_of(desk.simulated, 0, day=1))
    fraction.refresh_from_db()
    assert (fraction.number, fraction.fields.count(), fraction.is_regular) == (2, 2, True)


@pytest.mark.parametrize("patient_id", ["SIM000001", "someone else"])
def test_a_copy_of_a_plan_does_not_erase_its_overdose(send, physicist, patient_id):
    plan = replace(elekta_plan(), patient_id="SIM000001", fractions_by_group={1: 1})
    send(plan_file(plan), trf_of(plan))
    measure(stored(plan), 99)
    decide(physicist, stored(plan), Kind.ACCEPT, "")
    send(trf_of(plan, day=1))
    send(plan_file(copy := replace(plan, uid="1.2.3", patient_id=patient_id)))
    assert stored(plan).fields.count() == (2 if patient_id == plan.patient_id else 0)
    assert status(stored(plan)) == status(stored(copy)) == Status.DELIVERY_FAULT
    assert decide(physicist, stored(plan)).needs_second


def test_fractions_under_a_re_export_count_towards_the_same_course(send):
    plan = replace(a_plan(beams=1), fractions_by_group={1: 2})
    copy = replace(plan, uid="1.2.3")
    send(plan_file(plan), plan_file(copy), log_of(plan), log_of(copy, day=1))
    assert status(stored(copy)) == Status.MEASURE
    send(log_of(copy, day=2))
    assert "delivered on 3 days" in Review.objects.get(plan=stored(copy)).reason


@pytest.mark.parametrize(("first", "words"), [({}, "twice within hours"), ({"stop_at": 0.8}, "add up to")])
def test_too_much_is_a_fault_without_a_plan_too(send, first, words):
    plan = a_plan(beams=1)
    send(log_of(plan, **first), log_of(plan, minute=5))
    assert words in Review.objects.get().reason


def test_a_machine_test_has_no_course_to_exceed(send):
    plan = replace(a_plan(beams=1), fractions_by_group={1: 1}, intent="MACHINE_QA")
    send(plan_file(plan), log_of(plan), log_of(plan, day=1))
    assert status(stored(plan)) == Status.MEASURE
