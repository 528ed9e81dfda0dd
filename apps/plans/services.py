from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from uuid import uuid4

from django.db import transaction
from django.db.models import Q

from apps.accounts.models import User
from apps.audit.services import digest, record
from apps.core.db import lock
from apps.files.services import store
from apps.imaging.models import Patient
from apps.imaging.selectors import doses_of
from apps.imaging.services import lock_patient, patient_with
from apps.machines.models import Machine
from apps.machines.selectors import machine_called
from apps.plans.models import Beam, Plan
from apps.plans.selectors import reading_differences, reread, structure_sets_of
from apps.plans.signals import evidence_changed, identity_changed, plan_added, plan_stored
from ml_engine.delivery import model
from ml_engine.delivery.complexity import complexity
from ml_engine.delivery.leaf_speed import fastest_leaves
from ml_engine.delivery.matching import beam_signature
from ml_engine.delivery.outline import PlanOutline
from ml_engine.delivery.technique import technique
from ml_engine.errors import InputError
from ml_engine.formats import parse_plan
from ml_engine.gpr.inputs import field_input
from ml_engine.identifiers import name_key

# Held while plans or fields are added, so that a plan and its log arriving together still find each other.
LINKING = "linking"


def lock_plans(plan_ids: Iterable[int]) -> None:
    """Hold these plans' evidence still until the transaction ends. PostgreSQL has no limit on row locks."""
    rows = Plan.objects.filter(pk__in=list(plan_ids)).order_by("pk").select_for_update(no_key=True)
    list(rows.values_list("pk"))


def network_input(planned: model.Delivery, delivered: model.Delivery | None = None) -> dict[str, Any]:
    """The columns ``model_input`` and ``not_scorable``, of a beam or a field."""
    try:
        return {"model_input": field_input(planned, delivered).to_bytes(), "not_scorable": ""}
    except InputError as error:
        return {"model_input": None, "not_scorable": str(error)}


def out_of_scope(beam: model.PlanBeam) -> str:
    """Why leaves and jaws do not tell this beam's fluence, if they do not."""
    if beam.radiation != "PHOTON":
        return f"it is not a photon beam ({beam.radiation.lower()})"
    return f"its fluence leaves out the {' and '.join(beam.modifiers)}" if beam.modifiers else ""


def _course_mu(plan: model.RTPlan, beam: model.PlanBeam) -> float | None:
    counts = [plan.fractions_by_group.get(group.fraction_group) or 0 for group in beam.groups]
    return sum(group.mu * n for group, n in zip(beam.groups, counts, strict=True)) if all(counts) else None


def _beam_row(plan: model.RTPlan, beam: model.PlanBeam) -> Beam:
    scoring = {"not_scorable": reason} if (reason := out_of_scope(beam)) else network_input(beam.delivery)
    return Beam(
        number=beam.number,
        name=beam.name,
        mu=beam.delivery.total_mu,
        energy=beam.energy,
        technique=technique(beam.delivery),
        machine_name=beam.machine_name,
        fraction_group=beam.fraction_group,
        other_groups=[group.fraction_group for group in beam.other_groups],
        course_mu=_course_mu(plan, beam),
        complexity=complexity(beam.delivery, beam.dose_gy),
        signature=beam_signature(plan, beam),
        **scoring,
    )


def _identity(read: model.RTPlan) -> str:
    patient = Patient.key_for(read.patient_id)
    return digest([read.uid, patient, read.fingerprint, read.unread_beams, read.is_verification])


def _stored_as(read: model.RTPlan) -> Plan | None:
    """The stored plan that this is, if any. Files are read again, since a key is from an earlier reader."""
    key = _identity(read)
    if known := Plan.objects.filter(key=key).first():
        return known
    for plan in Plan.objects.filter(uid=read.uid).exclude(uid="").exclude(original=None):
        with suppress(InputError):
            if _identity(reread(plan)) == key and not reading_differences(plan):
                return plan
    return None


def _stated(read: model.RTPlan | PlanOutline) -> dict[str, Any]:
    positions = {beam.patient_position for beam in read.beams}
    return {
        "frame_uid": read.frame_of_reference_uid,
        "structure_set_uid": read.structure_set_uid,
        "patient_position": positions.pop() if len(positions) == 1 else "",
        "prescriptions": read.doses,
        "approval": read.approval,
        "intent": read.intent,
    }


def _create(read: model.RTPlan | PlanOutline, by: User | None, **columns: Any) -> Plan:
    patient, label = patient_with(read.patient_id, read.patient_name), read.label or "Unnamed plan"
    plan = Plan.objects.create(patient=patient, label=label, uid=read.uid, **_stated(read), **columns)
    summary, sha256 = f"Imported {plan}", plan.original_id
    record(by, "plan.imported", summary, subject=plan, patient=plan.patient_identifier, sha256=sha256)
    return plan


def link_imaging(plan: Plan) -> None:
    """Link a plan to its structure set and to the dose of its whole course, taking the latest of each."""
    found = structure_sets_of(plan)
    # Of several in its frame of reference, a plan that names none could be on any.
    plan.structure_set = found[-1] if found and (plan.structure_set_uid or len(found) == 1) else None
    groups = {group for beam in plan.beams.defer("model_input") for group in beam.fraction_groups}
    whole = ["PLAN", "FRACTION"] if len(groups) == 1 and not plan.incomplete else ["PLAN"]
    doses = doses_of(plan.patient, refers_to=plan.uid) if plan.uid else []
    doses = [one for one in doses if one.summed_over in whole and plan.frame_uid in ("", one.frame_uid)]
    plan.planned_dose = doses[-1] if doses else None
    plan.save(update_fields=["structure_set", "planned_dose"])


def _announce(plan: Plan) -> None:
    link_imaging(plan)
    plan_stored.send(Plan, plan=plan)


def update_from_export(plan: Plan, read: model.RTPlan | PlanOutline, by: User | None = None) -> None:
    """Take the approval, prescriptions and imaging from a file with the plan's beams, where they differ."""
    if changed := {name: value for name, value in _stated(read).items() if value != getattr(plan, name)}:
        with transaction.atomic():
            lock_patient(plan.patient_identifier)
            if is_restated := plan.prescriptions is not None:  # else release 0.1.0 did not keep them
                changes = {name: [str(getattr(plan, name)), str(new)] for name, new in changed.items()}
                summary, patient = f"A new export restated {plan}", plan.patient_identifier
                record(by, "plan.restated", summary, subject=plan, patient=patient, changes=changes)
            Plan.with_uncheckable.filter(pk=plan.pk).update(**changed)
            plan.refresh_from_db(fields=list(changed))
            _announce(plan)
            if is_restated:
                evidence_changed.send(Plan, plan_ids=[plan.pk])


def receive_plan(data: bytes, by: User | None = None) -> tuple[Plan, bool]:
    """Like ``import_plan``, but also keep a plan that cannot be checked and only gives beam directions."""
    from ml_engine.formats.rtplan_outline import parse_outline

    try:
        return import_plan(data, by)
    except InputError as error:
        outline, reason = parse_outline(data), str(error)
    key = digest(["outline", repr(outline)])
    with transaction.atomic():
        lock_patient(outline.patient_id)
        if known := Plan.with_uncheckable.filter(key=key).first():
            return known, False
        _announce(plan := _create(outline, by, key=key, original=store(data), not_checkable=reason))
    return plan, True


def import_plan(data: bytes, by: User | None = None) -> tuple[Plan, bool]:
    """Store an RT Plan, and say whether it is new. One that changed under the same UID is a new plan."""
    read = parse_plan(data)
    if known := _stored_as(read):
        update_from_export(known, read, by)
        return known, False
    key = _identity(read)
    beams, original = [_beam_row(read, beam) for beam in read.beams], store(data)
    machine_names = {beam.machine_name for beam in read.beams}
    main, speed = max(beams, key=lambda beam: (beam.mu, -beam.number)), fastest_leaves(read)
    with transaction.atomic():
        lock(LINKING)
        lock_patient(read.patient_id)
        if known := Plan.objects.filter(key=key).first():
            return known, False
        plan = _create(
            read,
            by,
            key=key,
            machine=machine_called(machine_names.pop()) if len(machine_names) == 1 else None,
            fractions=read.fractions,
            planned_on=read.planned_on,
            is_verification=read.is_verification,
            verified_uids=list(read.verifies),
            original=original,
            incomplete="; ".join(read.unread_beams),
            leaf_speed=speed,
            main_technique=main.technique,
            main_energy=main.energy,
        )
        for beam in beams:
            beam.plan = plan
        Beam.objects.bulk_create(beams)
        _announce(plan)
        changed = sorted({plan.pk, *link_verifications(plan)})
        plan.refresh_from_db(fields=["verifies"])
        plan_added.send(Plan, plan=plan, beams=read.beams)
        identity_changed.send(Plan, plan_ids=changed)
        evidence_changed.send(Plan, plan_ids=changed)
    return plan, True


@transaction.atomic
def find_machine(plan: Plan) -> None:
    """Give a plan the machine that it names, which was set up after the plan arrived."""
    names = set(plan.beams.values_list("machine_name", flat=True))
    if len(names) == 1 and (machine := machine_called(names.pop())):
        lock(LINKING)
        if Plan.objects.filter(pk=plan.pk, machine=None).update(machine=machine):
            plan.machine = machine
            record(
                None,
                "plan.machine_found",
                f"{plan} names {machine}",
                subject=plan,
                patient=plan.patient_identifier,
            )
            plan_added.send(Plan, plan=plan)  # its links and predictions go by the machine
            evidence_changed.send(Plan, plan_ids=[plan.pk])


def _verified_by(copy: Plan) -> Plan | None:
    """The one treatment plan that it names; or, if it names none, its patient's that has all its beams."""

    def beams(plan: Plan) -> set[tuple[str, int]]:
        return {(name_key(name), round(mu)) for name, mu in plan.beams.values_list("name", "mu")}

    treatments = Plan.objects.filter(is_verification=False).exclude(original=None)
    if copy.verified_uids:
        found = list(treatments.filter(uid__in=copy.verified_uids))
    else:
        found = list(treatments.filter(patient=copy.patient)) if copy.patient else []
    if len(found) > 1 or not copy.verified_uids:
        own = beams(copy)
        found = [plan for plan in found if own <= beams(plan)]
    return found[0] if len(found) == 1 else None


def link_verifications(plan: Plan) -> set[int]:
    """Link the verification plans that this plan bears on, and return the ids that changed. Hold LINKING."""
    related = Q(pk=plan.pk) | Q(verified_uids__contains=[plan.uid])
    if plan.patient:
        related |= Q(patient=plan.patient)
    changed: set[int | None] = set()
    for copy in Plan.objects.filter(related, is_verification=True):
        if (verified := _verified_by(copy)) != copy.verifies:
            changed |= {copy.pk, copy.verifies_id, verified.pk if verified else None}
            Plan.objects.filter(pk=copy.pk).update(verifies=verified)
    return {pk for pk in changed if pk}


def stand_in(machine: Machine, patient_id: str, patient_name: str, uid: str, label: str) -> Plan:
    """The plan that gathers logs with this identity until their RT Plan arrives. Hold the LINKING lock."""
    identity = [Patient.key_for(patient_id), uid or label, None if patient_id or uid else machine.pk]
    key = digest(["stand-in", *identity])
    # One that has handed its evidence on takes no more logs, which would have to take that back.
    while (plan := Plan.objects.filter(key=key).first()) and plan.merged_into_id:
        key = digest(key)
    patient = patient_with(patient_id, patient_name)
    return plan or Plan.objects.create(key=key, patient=patient, label=label, uid=uid, machine=machine)


def anonymous_stand_in(machine: Machine, label: str) -> Plan:
    """Make a new stand-in for logs that give only a label, which any number of patients may share."""
    return Plan.objects.create(key=uuid4().hex, label=label, machine=machine)
