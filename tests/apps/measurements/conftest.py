import contextlib
import json
from base64 import b64encode
from datetime import date
from uuid import uuid4

import pytest
from django.core.management import call_command

from apps.files.services import store
from apps.imaging.models import Patient
from apps.plans.models import Beam, Plan
from apps.plans.signals import evidence_changed, identity_changed, plan_added
from ml_engine.delivery.matching import BeamSignature
from ml_engine.errors import InputError


@pytest.fixture
def run(tmp_path, capsys):
    """Imports a sheet on the command line, and gives the JSON that it prints."""

    def run(sheet, *options, name="qa.csv"):
        (path := tmp_path / name).write_bytes(sheet.encode() if isinstance(sheet, str) else sheet)
        failed = True
        with contextlib.suppress(InputError):
            call_command("import_results", path, "--json", *options)
            failed = False
        printed = json.loads(capsys.readouterr().out)
        assert failed == bool(printed["error"])
        return printed

    return run


@pytest.fixture
def arrive(machine):
    """A plan arrives. With no beams it is a stand-in."""

    def arrive(label="Prostate", patient="007", uid="", beams=("CW", "CCW")):
        plan = Plan.objects.create(
            patient=Patient.objects.get_or_create(key=Patient.key_for(patient), identifier=patient)[0],
            label=label,
            uid=uid,
            machine=machine,
            planned_on=date(2020, 1, 1),
            key=uuid4().hex,
            original=store(b"plan") if beams else None,
        )
        for number, name in enumerate(beams, 1):
            beam = {"number": number, "name": name, "mu": 200}
            path = b64encode(uuid4().bytes * 2).decode()  # one point, unlike any other beam's
            signature = BeamSignature(plan_uid=plan.uid, patient_id="", path=path, mean=path, **beam)
            Beam.objects.create(plan=plan, technique="vmat", signature=signature, **beam)
        plan_added.send(Plan, plan=plan)
        identity_changed.send(Plan, plan_ids=[plan.pk])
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
