"""Brings a case up to date with the files that have arrived. Each step may be repeated."""

import hashlib
from contextlib import suppress
from dataclasses import asdict

from django.db import transaction
from django.db.models import Q

from apps.dose import geometries, volumes
from apps.dose.models import Case, CasePlan, DicomFile, Reference
from apps.dose.services import keep_dicom, possible_slices
from apps.files.services import read, store
from ml_engine.errors import InputError
from ml_engine.formats.case_archive import read_case, read_plan
from ml_engine.formats.dicom_headers import Incomplete, belongs, slices_for
from ml_engine.formats.rtdose import read_dose
from ml_engine.formats.rtplan import parse_outline
from ml_engine.formats.rtstruct import read_anatomy
from ml_engine.patient.anatomy import Anatomy
from ml_engine.patient.roles import Role, with_body
from ml_engine.planning.choices import FROM_NAME, archived_choices, suggest
from ml_engine.voltron.geometry import check_coverage
from ml_engine.voltron.plan_geometry import PlanGeometry, geometry_of

LATE_SLICES = "More CT slices arrived after the case was set up, and are not part of it."
# What was read. The row's other columns may be changing under arriving files.
_READ = ["waiting", "refusal", "anatomy", "facts", "suggestions"]


@transaction.atomic
def update(case_id: int) -> None:
    case = geometries.locked(case_id)
    try:
        anatomy = _assemble(case) if case.structure_set else _open_archive(case)
    except InputError as error:
        case.waiting, case.refusal = (str(error), "") if isinstance(error, Incomplete) else ("", str(error))
        case.anatomy = case.anatomy if case.setup else None
        case.save(update_fields=_READ)
        return
    if case.structure_set:
        _gather(case, case.structure_set)
    plans = {plan.uid: plan for plan in case.plans.all()}  # of two versions of one plan, the later
    # Only its plan tells whether a dose is the whole course, so it is read again when that arrives.
    for reference in case.references.filter(Q(dose=None) | Q(plan=None, plan_uid__in=plans)):
        _read_reference(case, reference, reference.plan or plans.get(reference.plan_uid))

    archived, stated = (
        volumes.archived(case),
        [dose for plan in case.plans.all() for dose in plan.intent.doses],
    )
    choices = archived_choices(archived) if archived else suggest(anatomy, stated)
    case.waiting, case.refusal, case.suggestions = "", "", [asdict(choice) for choice in choices]
    case.save(update_fields=_READ)
    if not case.setup and (case.archive_id or _is_all_stated(case, anatomy)):
        with suppress(InputError):  # whoever confirms the roles is told
            geometries.set_up(None, case, choices, confirmed=bool(case.archive_id))
    geometries.follow_plans(case)


def _is_all_stated(case: Case, anatomy: Anatomy) -> bool:
    """Whether a plan can be predicted before anyone has confirmed the roles, with nothing guessed."""
    targets = [each for each in case.suggestions if each["role"] == Role.TARGET]
    return (
        case.plans.filter(refusal="").exists()
        and all(target["dose_gy"] and target["dose_source"] != FROM_NAME for target in targets)
        and all(region.number is not None for region in anatomy.regions)  # the body was drawn, not outlined
    )


def _open_archive(case: Case) -> Anatomy:
    if case.anatomy_id:
        return volumes.anatomy_of(case)
    return _keep(case, read_case(read(case.archive_id or "")).anatomy, [])


def _assemble(case: Case) -> Anatomy:
    structures = case.structure_set
    assert structures
    files = {file.piece: file for file in possible_slices(structures)}
    if case.setup:  # its predictions rest on the anatomy as it is
        series = {file.series_uid for file in files.values() if file.pk == case.facts["slices"][0]}
        late = any(
            file.series_uid in series and file.pk > max(case.facts["slices"]) for file in files.values()
        )
        case.facts["notes"] += [LATE_SLICES] * (late and LATE_SLICES not in case.facts["notes"])
        return volumes.anatomy_of(case)
    slices = [files[piece] for piece in slices_for(structures.piece, files)]
    if case.anatomy_id and case.facts["slices"] == [file.pk for file in slices]:
        return volumes.anatomy_of(case)
    data = (read(file.original_id) for file in slices)
    anatomy, _ = read_anatomy(read(structures.original_id), data, len(slices))
    case.references.update(dose=None, refusal="")
    return _keep(case, with_body(anatomy), [file.pk for file in slices])


def _keep(case: Case, anatomy: Anatomy, slices: list[int]) -> Anatomy:
    case.anatomy = store(anatomy.to_bytes())
    case.facts = {
        "grid": asdict(anatomy.grid),
        "shown": volumes.shown_part(anatomy),
        "position": anatomy.position,
        "identity": anatomy.identity,
        "notes": list(anatomy.notes),
        "volumes_cc": {region.name: anatomy.volume_cc(region) for region in anatomy.regions},
        "ct_sha256": hashlib.sha256(anatomy.hu.data).hexdigest(),
        "slices": slices,
    }
    return anatomy


def _gather(case: Case, structures: DicomFile) -> None:
    """Add the plans and doses that belong to the structure set, also plans that were imported for QA."""
    for plan in case.patient.plans.exclude(original=None) if case.patient else ():
        if not DicomFile.objects.filter(modality="RTPLAN", uid=plan.uid, original=plan.original_id).exists():
            with suppress(InputError):
                keep_dicom(read(plan.original_id or ""))
    related = DicomFile.objects.filter(Q(frame_uid=structures.frame_uid) | Q(refers_to=structures.uid))
    known = {
        *case.plans.values_list("original", flat=True),
        *case.references.values_list("original", flat=True),
    }
    for file in related.filter(modality__in=["RTPLAN", "RTDOSE"]).exclude(original__in=known):
        if not belongs(file.piece, structures.piece):
            continue
        if file.modality == "RTDOSE":
            case.references.create(
                original_id=file.original_id, label=file.label or f"no. {file.pk}", plan_uid=file.refers_to
            )
            continue
        try:
            intent = geometry_of(parse_outline(read(file.original_id)), case.facts["position"])
        except InputError as error:
            intent = PlanGeometry(file.label or "Plan", refusal=str(error))
        CasePlan.objects.create(case=case, original_id=file.original_id, uid=file.uid, **asdict(intent))


def _fraction_groups(plan: CasePlan | None) -> int | None:
    with suppress(InputError):  # the plan's own row says why it cannot be read
        return parse_outline(read(plan.original_id)).fraction_groups if plan else None
    return None


def _read_reference(case: Case, reference: Reference, its_plan: CasePlan | None) -> None:
    try:
        data = read(reference.original_id)
        if case.archive_id:
            plan = read_plan(data, read_case(read(case.archive_id)))
            if plan.dose_gy.min() < 0:
                raise InputError("the dose is negative in places")
            dose_gy, facts = (
                plan.dose_gy,
                {"label": reference.label, "gantry_deg": check_coverage(plan.gantry_deg)},
            )
            sha256 = reference.original_id
            reference.plan = case.plans.create(original_id=sha256, uid=sha256, **facts)
        else:
            dose_gy = read_dose(data, case.facts["position"], _fraction_groups(its_plan)).on(case.grid)
            reference.plan = its_plan
        reference.dose, reference.refusal = volumes.store_volume(dose_gy), ""
    except InputError as error:
        reference.dose, reference.refusal = None, str(error)
    reference.save()
