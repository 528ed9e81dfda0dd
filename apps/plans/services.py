from typing import Any

from django.db import transaction

from apps.accounts.models import User
from apps.audit.services import digest, record
from apps.core.db import lock
from apps.files.services import store
from apps.machines.models import Machine
from apps.machines.selectors import machine_called
from apps.plans.models import Beam, Patient, Plan
from apps.plans.signals import evidence_changed, plan_added
from ml_engine.delivery import model
from ml_engine.delivery.complexity import complexity
from ml_engine.delivery.matching import beam_signature
from ml_engine.delivery.technique import technique
from ml_engine.errors import InputError
from ml_engine.formats import parse_plan
from ml_engine.gpr.inputs import field_input

# Held while plans or fields are added, so that a plan and its log arriving together still find each other.
LINKING = "linking"


def patient_with(identifier: str, name: str = "") -> Patient | None:
    if not (key := Patient.key_for(identifier)):
        return None
    patient, _ = Patient.objects.get_or_create(
        key=key, defaults={"identifier": identifier.strip(), "name": name}
    )
    if name and not patient.name:
        patient.name = name
        patient.save(update_fields=["name"])
    return patient


def network_input(planned: model.Delivery, delivered: model.Delivery | None = None) -> dict[str, Any]:
    """The columns ``model_input`` and ``not_scorable``, of a beam or a field."""
    try:
        return {"model_input": field_input(planned, delivered).to_bytes(), "not_scorable": ""}
    except InputError as error:
        return {"model_input": None, "not_scorable": str(error)}


def out_of_scope(beam: model.Beam) -> str:
    """Why leaves and jaws do not tell this beam's fluence, if they do not."""
    if beam.radiation != "PHOTON":
        return f"it is not a photon beam ({beam.radiation.lower()})"
    return f"its fluence leaves out the {' and '.join(beam.modifiers)}" if beam.modifiers else ""


def _beam_row(plan: model.Plan, beam: model.Beam) -> Beam:
    scoring = {"not_scorable": reason} if (reason := out_of_scope(beam)) else network_input(beam.delivery)
    return Beam(
        number=beam.number,
        name=beam.name,
        mu=beam.delivery.total_mu,
        energy=beam.energy,
        technique=technique(beam.delivery),
        machine_name=beam.machine_name,
        fraction_group=beam.fraction_group,
        complexity=complexity(beam.delivery, beam.dose_gy),
        signature=beam_signature(plan, beam),
        **scoring,
    )


def import_plan(data: bytes, by: User | None = None) -> tuple[Plan, bool]:
    """Store an RT Plan, and say whether it is new. One that changed under the same UID is a new plan."""
    read = parse_plan(data)
    key = digest([read.uid, Patient.key_for(read.patient_id), read.fingerprint, read.unread_beams])
    if known := Plan.objects.filter(key=key).first():
        return known, False
    beams, original = [_beam_row(read, beam) for beam in read.beams], store(data)
    machine_names = {beam.machine_name for beam in read.beams}
    with transaction.atomic():
        lock(LINKING)
        if known := Plan.objects.filter(key=key).first():
            return known, False
        plan = Plan.objects.create(
            key=key,
            patient=patient_with(read.patient_id, read.patient_name),
            label=read.label or "Unnamed plan",
            uid=read.uid,
            machine=machine_called(machine_names.pop()) if len(machine_names) == 1 else None,
            fractions=read.fractions,
            planned_on=read.planned_on,
            original=original,
            incomplete="; ".join(read.unread_beams),
        )
        for beam in beams:
            beam.plan = plan
        Beam.objects.bulk_create(beams)
        record(
            by,
            "plan.imported",
            f"Imported {plan}",
            subject=plan,
            patient=plan.patient_identifier,
            sha256=original.pk,
        )
        plan_added.send(Plan, plan=plan)
        evidence_changed.send(Plan, plan_ids=[plan.pk])
    return plan, True


def stand_in(machine: Machine, patient_id: str, patient_name: str, uid: str, label: str) -> Plan:
    """The plan that gathers logs with this identity until their RT Plan arrives. Hold the LINKING lock."""
    identity = [Patient.key_for(patient_id), uid or label, None if patient_id or uid else machine.pk]
    key = digest(["stand-in", *identity])
    if plan := Plan.objects.filter(key=key).first():
        if merged_into := plan.merged_into_id:  # it has fields of its own again
            plan.merged_into = None
            plan.save(update_fields=["merged_into"])
            evidence_changed.send(Plan, plan_ids=[merged_into])
        return plan
    patient = patient_with(patient_id, patient_name)
    plan = Plan.objects.create(key=key, patient=patient, label=label, uid=uid, machine=machine)
    plan_added.send(Plan, plan=plan)
    return plan
