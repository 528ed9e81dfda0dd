"""Asking for predictions, searches and comparisons."""

from collections.abc import Iterable
from contextlib import suppress

from django.db import transaction
from django.utils import timezone

from apps.accounts.models import User
from apps.audit.services import record
from apps.dose import selectors
from apps.dose.models import Case, Comparison, DosePrediction, Reference, Search, Setup
from apps.dose.services.setups import Wishes, locked, put_in_force, todays_wishes
from apps.jobs.models import Job
from apps.jobs.services import cancel, enqueue, retry
from ml_engine.errors import InputError
from ml_engine.planning.fields import Field, Geometry, check_isocentres, geometry_from
from ml_engine.voltron.plan_geometry import PlanGeometry

MAX_GEOMETRIES = 100  # of one set-up


def _refuse_if_replaced(case: Case) -> None:
    if case.structure_set.is_replaced:
        raise InputError("This case has been read again. Go on in the case that replaces it.")


def _change_setup(user: User, case: Case, wishes: Wishes, *, confirmed: bool) -> Setup:
    """Put a set-up in force. The case's geometries are predicted under it, and its searches start again."""
    searching = list(Search.objects.filter(setup=case.setup_id, job__state__in=Job.UNFINISHED))
    plans, before = selectors.plans_of(case), selectors.geometries(case.setup) if case.setup else []
    # A plan's fields come again from the plan, at its own isocentre and energy.
    tried = [each for each in before if not any(map(each.has_beams_of, plans))]
    setup = put_in_force(user, case, wishes, confirmed=confirmed)
    follow_plans(case)
    for each in tried:
        if why := selectors.why_not_predicted(setup.version, each.geometry):
            raise InputError(f"{each} cannot be predicted: {why}. Withdraw it, or choose another model.")
        _request(user, setup, setup.standard(each.geometry))
    for search in searching:
        if search.job and search.setup_id != setup.pk:
            with suppress(InputError):  # it has just ended
                cancel(user, search.job)
            if not selectors.why_not_predicted(setup.version, _like_the_answer(search.count, search.arcs)):
                _search(user, setup, search.count, search.arcs)
    return setup


@transaction.atomic
def confirm(user: User, case: Case, wishes: Wishes, site: str = "") -> Setup:
    """Confirm a case's roles and goals. Without a ``site``, it is the commissioned one of the template's name."""
    seen, case = case.structure_set.anatomy_id, locked(case.pk)
    if not seen or case.structure_set.anatomy_id != seen:
        raise InputError("More of the CT has arrived. Look at the case again.")
    _refuse_if_replaced(case)
    case.site = site or selectors.signed_site_of(wishes.template)
    return _change_setup(user, case, wishes, confirmed=True)


@transaction.atomic
def renew(user: User, case: Case) -> Setup:
    """The case's set-up, made anew if the release, a beam or the CT calibration has changed since its doses."""
    _refuse_if_replaced(case := locked(case.pk))
    if not (setup := case.setup):
        raise InputError("Confirm the roles and prescriptions first.")
    wishes = todays_wishes(setup)
    if wishes.version == setup.version and not setup.can_predict:
        raise InputError(f"The model is {setup.version.status}. Choose another under Roles and goals.")
    if not selectors.why_outdated(setup):
        return setup
    renewed = _change_setup(user, case, wishes, confirmed=False)
    renewed.confirmed_at, renewed.confirmed_by = setup.confirmed_at, setup.confirmed_by
    renewed.save(update_fields=["confirmed_at", "confirmed_by"])
    return renewed


def _open_setup(user: User, case: Case) -> Setup:
    """The set-up under which one more geometry can be tried. This locks the case."""
    setup = renew(user, case)
    if not setup.confirmed_at:
        raise InputError("Confirm the roles and prescriptions first.")
    if len(selectors.geometries(setup)) >= MAX_GEOMETRIES:
        raise InputError(f"A case holds at most {MAX_GEOMETRIES} geometries for one set of goals.")
    return setup


def _check(setup: Setup, fields: Geometry) -> None:
    if why := selectors.why_not_predicted(setup.version, fields):
        raise InputError(f"{why}. Choose another model under Roles and goals.")
    check_isocentres(fields, setup.case.facts.grid)


@transaction.atomic
def add_geometry(user: User, case: Case, fields: Iterable[Field | float]) -> DosePrediction:
    """Predict these fields, in any order, unless that has been asked before."""
    setup = _open_setup(user, case)
    geometry = setup.standard(geometry_from(fields))
    _check(setup, geometry)
    return _try(user, setup, geometry)


def _try(user: User | None, setup: Setup, geometry: Geometry) -> DosePrediction:
    """Predict a geometry, which ends any withdrawal of it, and takes up a job that failed or was cancelled."""
    case = setup.case
    while withdrawal := selectors.standing_withdrawals(setup).get(geometry):
        withdrawal.ended_at = timezone.now()
        withdrawal.save(update_fields=["ended_at"])
        summary = f"Brought back {case.described(geometry)} in {case}"
        record(user, "dose.restored", summary, subject=case, patient=case.patient_identifier)
    prediction = _request(user, setup, geometry)
    _retry_if_ended_badly(user, prediction.job)
    return prediction


@transaction.atomic
def start_search(user: User, case: Case, count: int, *, arcs: bool) -> Search:
    """Search for the best ``count`` angles or arc spans. Under the same goals, an earlier answer stands."""
    setup = _open_setup(user, case)
    _check(setup, _like_the_answer(count, arcs))
    return _search(user, setup, count, arcs)


def _like_the_answer(count: int, arcs: bool) -> Geometry:
    """Fields that a model takes if, and only if, it would take those that a search finds."""
    return geometry_from(Field(number, 90 * arcs) for number in range(count))


def _search(user: User, setup: Setup, count: int, arcs: bool) -> Search:
    case = setup.case
    search, is_new = setup.searches.get_or_create(count=count, arcs=arcs)
    if is_new:
        search.job = enqueue("dose.search", by=user, search=search.pk)
        search.save()
        summary = f"Asked for {search} in {case}"
        record(user, "dose.searched", summary, subject=case, patient=case.patient_identifier)
    elif search.found:
        _try(user, setup, search.found)
    else:
        _retry_if_ended_badly(user, search.job)
    return search


def _retry_if_ended_badly(user: User | None, job: Job | None) -> None:
    if job and job.state in (Job.State.FAILED, Job.State.CANCELLED):
        retry(user, job)


@transaction.atomic
def finish_search(search: Search, found: Geometry) -> None:
    """Keep the answer, and predict it if the case still has the goals that it was found for."""
    case, setup = locked(search.setup.case_id), search.setup
    search.found = setup.standard(found)
    search.save(update_fields=["found"])
    if case.setup_id == setup.pk and not case.structure_set.is_replaced:
        _try(search.job.requested_by if search.job else None, setup, search.found)


@transaction.atomic
def withdraw_geometry(
    user: User, prediction: DosePrediction, reason: str, instead: Iterable[Field | float] | None = None
) -> None:
    """Take its fields out of the case's ranking, under any goals. With ``instead``, predict those."""
    case, setup = locked(prediction.setup.case_id), prediction.setup
    if any(map(prediction.has_beams_of, selectors.plans_of(case))):
        raise InputError("These are the beams of a stored RT Plan, so they cannot be changed here.")
    if selectors.withdrawal_of(setup, [prediction]):
        raise InputError("This geometry has already been withdrawn.")
    meant = None if instead is None else geometry_from(instead)
    if meant and setup.standard(meant) == prediction.geometry:
        raise InputError("These are the same fields. Give the right ones, or none to withdraw the geometry.")
    done = case.withdrawals.create(fields=prediction.geometry, instead=meant, reason=reason, user=user)
    summary = f"Geometry {done} in {case}"
    record(user, "dose.withdrawn", summary, subject=case, reason=reason, patient=case.patient_identifier)
    if meant:
        add_geometry(user, case, meant)


def _request(
    user: User | None, setup: Setup, geometry: Geometry, plan: PlanGeometry | None = None
) -> DosePrediction:
    """The prediction of a geometry in its standard form, queued if it is new. The case is locked."""
    for known in setup.predictions.defer("summary"):
        if known.geometry == geometry:
            return known
    machine_id, mlc = selectors.linac_of(setup, plan)
    centre_mm = geometry[0].isocentre_mm or setup.isocentre_mm
    prediction = setup.predictions.create(
        fields=geometry, isocentre_mm=centre_mm, machine_id=machine_id, mlc=mlc
    )
    prediction.job = enqueue("dose.predict", by=user, prediction=prediction.pk)
    prediction.save()
    summary = f"Asked for the dose of {prediction.described} in {setup.case}"
    record(user, "dose.requested", summary, subject=setup.case, patient=setup.case.patient_identifier)
    return prediction


def follow_plans(case: Case) -> None:
    """Predict each plan's beams, and compare with that plan's dose. The case is locked."""
    if not (setup := case.setup):
        return
    for plan in selectors.plans_of(case) if setup.can_predict else ():
        if (geometry := setup.geometry_of(plan)) and not selectors.why_not_predicted(setup.version, geometry):
            _request(None, setup, geometry, plan)
    references = list(case.references.exclude(dose=None))
    for reference in references:
        reference.plan = selectors.plan_of(reference)
        reference.save(update_fields=["plan"])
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
