"""Logs that name no patient or plan, as TRFs do, are weighed only against the beams that they could be."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from apps.deliveries.linking import Matcher, _related
from apps.deliveries.models import Shape
from apps.files.services import store
from apps.plans.models import Beam, Plan
from ml_engine.delivery import matching
from ml_engine.delivery.footprint import footprint, probes
from ml_engine.delivery.matching import beam_signature, field_signature, match
from ml_engine.delivery.model import MachineLog
from ml_engine.formats import read_log, read_plan
from ml_engine.simulation.linac import Faults, deliver
from tests.simulated import a_plan

PLANS = [a_plan(seed, 1, technique) for seed, technique in enumerate(["static", "step_and_shoot", "vmat"])]


def unnamed(beam, **faults):
    field = deliver(beam, np.random.default_rng(0), Faults(**faults))
    return field_signature(MachineLog("trf", "treatment", (field,)), replace(field, beam_number=None))


def changed(beam, shift_mm=0.0, mu_scale=1.0, turn_deg=0.0):
    d = beam.delivery
    layers = tuple(replace(one, x1_mm=one.x1_mm + shift_mm, x2_mm=one.x2_mm + shift_mm) for one in d.layers)
    moved = replace(d, layers=layers, mu=d.mu * mu_scale, gantry_deg=(d.gantry_deg + turn_deg) % 360)
    return replace(beam, delivery=moved)


def found_by(field, footprints):
    wanted = [set(cells) for cells in probes(field)]
    return [key for key, cells in footprints.items() if any(one <= cells for one in wanted)]


def test_every_beam_that_a_field_would_be_offered_is_found():
    variants = list(product([0, 0.9, -2.9, 9.7, 30], [1, 1.001, 1.3], [0, 2.5, 40]))
    offered = 0
    for plan in PLANS:
        (beam,) = plan.beams
        beams = {one: beam_signature(plan, changed(beam, *one)) for one in variants}
        beams["no MLC"] = beam_signature(plan, replace(beam, delivery=replace(beam.delivery, layers=())))
        footprints = {key: set(footprint(one)) for key, one in beams.items()}
        for field in (
            unnamed(beam),
            unnamed(beam, start_at=0.3),
            replace(unnamed(beam, stop_at=0.4), mu=None),
        ):
            fitting = {key for key, one in beams.items() if match(field, {key: one}).status != "none"}
            assert fitting <= set(found := found_by(field, footprints))
            assert not any(key[0] == 30 for key in found)
            offered += len(fitting)
    assert offered > 120


def test_real_fields_match_as_they_do_against_every_real_beam(real_data):
    plans = [read_plan(path) for path in sorted((real_data / "logs/with-plan").glob("*/plan.dcm"))]
    beams = {(plan.uid, beam.number): beam_signature(plan, beam) for plan in plans for beam in plan.beams}
    footprints, certain, seen = {key: set(footprint(one)) for key, one in beams.items()}, 0, 0
    for log in map(read_log, sorted((real_data / "logs").rglob("*.trf"))):
        for field in (field_signature(log, one) for one in log.fields):
            found = match(field, {key: beams[key] for key in found_by(field, footprints)})
            assert found == match(field, beams)
            seen, certain = seen + 1, certain + (found.status == "certain")
    assert (seen, certain) == (13, 3)


@pytest.fixture
def weighed(monkeypatch):
    """Grows by one whenever a field is weighed against a beam."""
    calls, weigh = [], matching._weigh
    monkeypatch.setattr(matching, "_weigh", lambda *given: calls.append(1) or weigh(*given))
    return calls


def test_a_new_plan_is_weighed_only_against_the_logs_that_could_be_its_own(db, weighed):
    (beam,) = (plan := PLANS[1]).beams
    signatures = [unnamed(changed(beam, shift_mm)) for shift_mm in (0, 20, 30, -25)]
    stand_ins = [Plan.objects.create(label="1-1", key=str(number)) for number in range(4)]
    for row, signature in zip(stand_ins, signatures, strict=True):
        Shape.objects.create(plan=row, signature=signature, is_whole=row != stand_ins[3])
    new, beams = Plan(), {1: beam_signature(plan, beam)}
    assert (list(_related(new, beams)), len(weighed)) == ([stand_ins[0].pk], 1)
    Shape.objects.filter(is_whole=False).update(is_whole=True, signature=signatures[0])
    assert sorted(_related(new, beams)) == [stand_ins[0].pk, stand_ins[3].pk]


def test_the_work_for_one_field_does_not_grow_with_the_plans(db, weighed):
    plan, original = PLANS[2], store(b"a plan")
    field = unnamed(plan.beams[0])

    def add(number):
        """The first is the field's own. The others are the same arc with its MU, moved aside, or with other MU."""
        other = (
            changed(plan.beams[0], 25 + number) if number % 2 else changed(plan.beams[0], -12 - number, 1.2)
        )
        beam = other if number else plan.beams[0]
        row = Plan.objects.create(label="Arc", key=str(number), original=original)
        signature = beam_signature(replace(plan, uid=f"1.{number}"), beam)
        return Beam.objects.create(plan=row, number=1, mu=signature.mu, technique="vmat", signature=signature)

    def work():
        (matcher := Matcher()).match(field, timezone.now())  # which gives new beams their footprints
        weighed.clear()
        with CaptureQueriesContext(connection) as queries:
            return matcher.match(field, timezone.now()).key, len(weighed), len(queries)

    own = add(0)
    assert work() == (own.pk, 1, 2)
    for number in range(1, 30):
        add(number)
    assert work() == (own.pk, 1, 2)
