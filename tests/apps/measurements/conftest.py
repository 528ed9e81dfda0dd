from uuid import uuid4

import pytest

from apps.files.services import store
from apps.plans.models import Beam, Patient, Plan
from apps.plans.signals import evidence_changed, plan_added


@pytest.fixture
def arrive(machine):
    """A plan arrives. With no beams it is a stand-in."""

    def arrive(label="Prostate", patient="007", uid="", beams=("CW", "CCW")):
        plan = Plan.objects.create(
            patient=Patient.objects.get_or_create(key=Patient.key_for(patient), identifier=patient)[0],
            label=label,
            uid=uid,
            machine=machine,
            key=uuid4().hex,
            original=store(b"plan") if beams else None,
        )
        for number, name in enumerate(beams, 1):
            Beam.objects.create(plan=plan, number=number, name=name, mu=200, technique="vmat")
        plan_added.send(Plan, plan=plan)
        return plan

    return arrive


@pytest.fixture
def told():
    """The plans whose evidence was said to have changed."""
    heard = set()

    def hear(plan_ids, **kwargs):
        heard.update(plan_ids)

    evidence_changed.connect(hear)
    yield heard
    evidence_changed.disconnect(hear)
