from collections.abc import Iterable
from dataclasses import replace

from django.db.models import F, QuerySet

from apps.audit.services import digest
from apps.dose.models import USABLE, Case, Comparison, DosePrediction, Setup, Withdrawal
from apps.files.services import read
from apps.imaging.selectors import anatomy_of
from apps.jobs.models import Job
from apps.plans.models import Plan
from apps.plans.selectors import outline_of, plans_on, structure_sets_of
from apps.registry.models import ModelVersion, Task
from apps.registry.scopes import Use
from apps.registry.selectors import Signatures, versions
from ml_engine.errors import InputError
from ml_engine.formats.case_archive import read_case
from ml_engine.planning.case import PlanningCase
from ml_engine.planning.choices import build_case
from ml_engine.voltron.plan_geometry import PlanGeometry, geometry_of

# A planned dose further than this from the prescription is one phase's, or was planned to another.
MAX_TARGET_MISS = 0.15


def cases() -> QuerySet[Case]:
    structure_set = ("structure_set__patient", "structure_set__job", "structure_set__replacement")
    return Case.objects.select_related(*structure_set, "setup", "job")


def cases_of_plan(plan: Plan) -> QuerySet[Case]:
    """The cases that predict this plan's beams."""
    return cases().filter(structure_set__in=structure_sets_of(plan))


def geometry(plan: Plan, case: Case) -> PlanGeometry:
    """A plan's beam angles and isocentre in this case. If it cannot be read, ``refusal`` says why."""
    try:
        outline = outline_of(plan.original_id or "")
        doses = outline.doses if plan.prescriptions is None else plan.prescriptions
        return geometry_of(replace(outline, doses=doses), case.facts.position)
    except InputError as error:
        return PlanGeometry(plan.label, refusal=str(error))


def stored_plans(case: Case) -> dict[PlanGeometry, Plan]:
    """The case's RT Plans by their geometry. Where two have the same, one that can be checked is given."""
    plans = plans_on(case.structure_set) if case.structure_set.facts else ()
    return {geometry(plan, case): plan for plan in sorted(plans, key=lambda plan: not plan.not_checkable)}


def plans_of(case: Case) -> list[PlanGeometry]:
    """The geometries of the case's RT Plans, or of its archive's plans."""
    if case.structure_set.archive_id:
        return [reference.plan for reference in case.references.all() if reference.plan]
    return list(stored_plans(case))


def archived(case: Case) -> PlanningCase | None:
    """The case as its archive states it, or none if it came as DICOM."""
    return read_case(read(sha256)) if (sha256 := case.structure_set.archive_id) else None


def planning_case(prediction: DosePrediction) -> PlanningCase:
    """The case to predict on, with the goals as they were stored, whatever the defaults have since become."""
    setup, case = prediction.setup, prediction.setup.case
    built = build_case(anatomy_of(case.structure_set), setup.choices, prediction.isocentre_mm, archived(case))
    return replace(built, goals=setup.goals)


def usable_versions() -> QuerySet[ModelVersion]:
    return versions(Task.DOSE, *USABLE).defer("card")


def default_version(site: str = "") -> ModelVersion | None:
    """The model in force for the site, else the shipped one. No other is ever taken up unasked."""
    has_current_goals = Signatures(ModelVersion.objects.filter(task=Task.DOSE)).in_force(Use(site=site))
    return has_current_goals[0] if has_current_goals else usable_versions().filter(shipped=True).first()


def signed_sites() -> list[str]:
    """The treatment sites that any dose model, unless retired, was last commissioned for."""
    return sorted({site for version in versions(Task.DOSE).defer("card") for site in version.scope.sites})


def withdrawal_of(case: Case, predictions: Iterable[DosePrediction]) -> dict[DosePrediction, Withdrawal]:
    """The withdrawal of each prediction that has one. A stored plan's own beams are never withdrawn."""
    standing = {one.gantry_deg: one for one in case.withdrawals.filter(ended_at=None)}
    plans = plans_of(case) if standing else []
    return {
        each: standing[each.gantry_deg]
        for each in predictions
        if each.gantry_deg in standing and not any(map(each.has_beams_of, plans))
    }


def geometries(setup: Setup) -> list[DosePrediction]:
    """The set-up's predictions that are not withdrawn."""
    predictions = setup.predictions.select_related("job").prefetch_related("comparisons__reference")
    withdrawn = withdrawal_of(setup.case, predictions)
    return [each for each in predictions if each not in withdrawn]


def ranked(setup: Setup) -> list[DosePrediction]:
    """The set-up's predictions, best first by the goals, and then those without a dose yet."""
    return sorted(
        geometries(setup), key=lambda each: (not each.summary, each.summary and each.summary.cost, each.pk)
    )


def activity(case: Case) -> tuple[bool, str]:
    """Whether work on the case is under way, and a token that changes as it goes on."""
    predictions = DosePrediction.objects.filter(setup__case=case, setup=case.setup_id)
    comparisons = Comparison.objects.filter(prediction__in=predictions)
    jobs = [
        case.job_id,
        case.structure_set.job_id,
        *predictions.values_list("job", flat=True),
        *comparisons.values_list("job", flat=True),
    ]
    states = list(Job.objects.filter(pk__in=[pk for pk in jobs if pk]).values_list("pk", "state"))
    busy = bool(case.structure_set.due_at) or any(state in Job.UNFINISHED for _, state in states)
    return busy, digest([states, busy])[:16]


def own_comparisons() -> list[Comparison]:
    """The comparisons of each planned dose with the prediction of its own beams, but for replaced cases."""
    rows = Comparison.objects.exclude(gamma_map=None).filter(
        reference__case__structure_set__replacement=None,
        prediction__gantry_deg=F("reference__plan__gantry_deg"),
    )
    related = ("prediction__setup", "reference__case__structure_set__patient")
    unread = ("prediction__summary", "reference__case__suggestions")
    return [each for each in rows.select_related(*related).defer(*unread) if each.same_beams]


def has_current_goals(comparison: Comparison) -> bool:
    """Whether its prediction has the goals that its case has now."""
    return comparison.prediction.setup_id == comparison.reference.case.setup_id


def why_not_trainable(comparison: Comparison) -> str:
    """Why a planned dose would teach the model something wrong, if it would."""
    setup = comparison.prediction.setup
    if not setup.confirmed_at:
        return "its roles are not confirmed"
    if not comparison.summary or not comparison.same_beams:
        return "it has not been compared with the prediction of its own beams"
    if comparison.clipped:
        return "its dose grid ends where the patient still gets over 10% of the maximum"
    target = setup.targets[0]
    median_gy = next((h.d50_gy for h in comparison.summary.histograms if h.name == target.name), 0)
    if abs(median_gy / (target.dose_gy or 1) - 1) > MAX_TARGET_MISS:
        return f"its target gets {median_gy:.1f} Gy, but is prescribed {target.dose_gy:g} Gy"
    return ""
