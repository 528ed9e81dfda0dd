"""Setting a case up, and asking for predictions and comparisons."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

from django.db import transaction
from django.utils import timezone

from apps.accounts.models import User
from apps.audit.services import record
from apps.dose import selectors
from apps.dose.models import USABLE, Case, Comparison, DosePrediction, Reference, Setup, angles_text
from apps.imaging import services as imaging
from apps.imaging.selectors import anatomy_of
from apps.jobs.services import enqueue
from apps.registry.models import ModelVersion
from ml_engine.errors import InputError
from ml_engine.patient.grid import Vector
from ml_engine.patient.roles import RoiRole
from ml_engine.planning.choices import RoiChoice, build_case, rounded
from ml_engine.voltron.geometry import check_case, check_coverage

MAX_GEOMETRIES = 100  # of one set-up


def locked(case_id: int) -> Case:
    """The case as it is now, which nothing else sets up or predicts on until this transaction ends."""
    imaging.locked(Case.objects.values_list("structure_set", flat=True).get(pk=case_id))
    return Case.objects.get(pk=case_id)


def _refuse_if_replaced(case: Case) -> None:
    if case.structure_set.is_replaced:
        raise InputError("This case has been read again. Go on in the case that replaces it.")


def set_up(
    user: User | None,
    case: Case,
    choices: Sequence[RoiChoice],
    version: ModelVersion | None = None,
    *,
    confirmed: bool,
) -> Setup:
    """Put these roles, goals and model in force, on a locked case. Its geometries are predicted again."""
    if not (version := version or selectors.default_version(case.site)) or version.status not in USABLE:
        raise InputError("no dose model is in use for this site; choose one, or bring one back under Models")
    if not any(choice.role == RoiRole.BODY for choice in choices):
        raise InputError("one structure must be the body: what lies outside every structure counts as air")
    before = case.setup
    centre_mm = next((plan.isocentre_mm for plan in selectors.plans_of(case) if plan.isocentre_mm), None)
    built = build_case(anatomy_of(case.structure_set), choices, centre_mm, selectors.archived(case))
    check_case(built)
    imaging.freeze(case.structure_set)
    facts = {"goals": built.goals, "isocentre_mm": built.isocentre_mm, "version": version}
    roles = [choice.role for choice in choices]
    earlier = (each for each in case.setups.filter(**facts) if [c.role for c in each.choices] == roles)
    setup = next(earlier, None) or case.setups.create(choices=tuple(choices), **facts)
    if confirmed:
        setup.confirmed_at, setup.confirmed_by = timezone.now(), user
        setup.save(update_fields=["confirmed_at", "confirmed_by"])
    case.setup = setup
    case.save(update_fields=["setup", "site"])
    summary = f"{'Confirmed' if user else 'Took from its files'} the {setup}"
    details: dict[str, Any] = {
        "goals": list(map(asdict, setup.goals)),
        "model": version.sha256,
        "site": case.site,
    }
    record(user, "dose.set_up", summary, subject=case, patient=case.patient_identifier, **details)
    for prediction in selectors.geometries(before) if before else ():
        _request(user, setup, prediction.gantry_deg)
    return setup


@transaction.atomic
def confirm(
    user: User, case: Case, choices: Sequence[RoiChoice], version: ModelVersion | None = None, site: str = ""
) -> Setup:
    """Confirm a case's roles and goals. Without a ``version``, the model in force for the ``site`` is used."""
    seen, case = case.structure_set.anatomy_id, locked(case.pk)
    if not seen or case.structure_set.anatomy_id != seen:
        raise InputError("More of the CT has arrived. Look at the case again.")
    _refuse_if_replaced(case)
    case.site = site
    setup = set_up(user, case, choices, version, confirmed=True)
    follow_plans(case)
    return setup


@transaction.atomic
def add_geometry(user: User | None, case: Case, gantry_deg: Iterable[float]) -> DosePrediction:
    """Predict these angles, in any order, unless that has been asked before."""
    _refuse_if_replaced(case := locked(case.pk))
    angles, setup = check_coverage(gantry_deg), case.setup
    if not setup or not setup.confirmed_at:
        raise InputError("Confirm the roles and prescriptions first.")
    if not setup.can_predict:
        raise InputError(f"The model is {setup.version.status}. Choose another under Roles and goals.")
    if len(selectors.geometries(setup)) >= MAX_GEOMETRIES:
        raise InputError(f"A case holds at most {MAX_GEOMETRIES} geometries for one set of goals.")
    if case.withdrawals.filter(gantry_deg=angles, ended_at=None).update(ended_at=timezone.now()):
        summary = f"Brought back {angles_text(angles)} in {case}"
        record(user, "dose.restored", summary, subject=case, patient=case.patient_identifier)
    return _request(user, setup, angles)


@transaction.atomic
def withdraw_geometry(
    user: User, prediction: DosePrediction, reason: str, instead_deg: Iterable[float] | None = None
) -> None:
    """Take its angles out of the case's ranking, under any goals. With ``instead_deg``, predict those."""
    case = locked(prediction.setup.case_id)
    if any(map(prediction.has_beams_of, selectors.plans_of(case))):
        raise InputError("These are the beams of a stored RT Plan, so they cannot be changed here.")
    if selectors.withdrawal_of(case, [prediction]):
        raise InputError("This geometry has already been withdrawn.")
    instead = None if instead_deg is None else check_coverage(instead_deg)
    if instead == prediction.gantry_deg:
        raise InputError("These are the same angles. Give the right ones, or none to withdraw the geometry.")
    done = case.withdrawals.create(
        gantry_deg=prediction.gantry_deg, instead_deg=instead, reason=reason, user=user
    )
    summary = f"Geometry {done} in {case}"
    record(user, "dose.withdrawn", summary, subject=case, reason=reason, patient=case.patient_identifier)
    if instead:
        add_geometry(user, case, instead)


def _request(
    user: User | None, setup: Setup, gantry_deg: tuple[float, ...], isocentre_mm: Vector | None = None
) -> DosePrediction:
    prediction, is_new = setup.predictions.get_or_create(
        gantry_deg=gantry_deg, isocentre_mm=rounded(isocentre_mm or setup.isocentre_mm)
    )
    if is_new:
        prediction.job = enqueue("dose.predict", by=user, prediction=prediction.pk)
        prediction.save()
        summary = f"Asked for the dose of {prediction.angles} in {setup.case}"
        record(user, "dose.requested", summary, subject=setup.case, patient=setup.case.patient_identifier)
    return prediction


def follow_plans(case: Case) -> None:
    """Predict each plan's beams, and compare with that plan's dose. The case is locked."""
    if not (setup := case.setup):
        return
    for plan in selectors.plans_of(case) if setup.can_predict else ():
        if not plan.refusal:
            _request(None, setup, plan.gantry_deg, plan.isocentre_mm)
    references = list(case.references.exclude(dose=None))
    for prediction in setup.predictions.exclude(dose=None).defer("summary"):
        for reference in references:
            if prediction.has_beams_of(reference.plan):
                add_comparison(None, prediction, reference)


@transaction.atomic
def add_comparison(user: User | None, prediction: DosePrediction, reference: Reference) -> Comparison:
    """Queue the comparison of a predicted dose with a planned one, unless it exists already."""
    if not (prediction.dose_id and reference.dose_id and reference.case_id == prediction.setup.case_id):
        raise InputError("Only finished doses of one case can be compared.")
    comparison, is_new = Comparison.objects.get_or_create(prediction=prediction, reference=reference)
    if is_new:
        comparison.job = enqueue("dose.compare", by=user, comparison=comparison.pk)
        comparison.save()
    return comparison
