import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from django.db.models import QuerySet

from apps.audit.services import digest
from apps.core.records import this_release
from apps.dose.equipment import Chosen, InForce
from apps.dose.models import USABLE, Case, Comparison, DosePrediction, Reference, Search, Setup, Withdrawal
from apps.dose.records import MadeWith
from apps.files.services import read
from apps.imaging.selectors import anatomy_of
from apps.jobs.models import Job
from apps.plans.models import Plan
from apps.plans.selectors import outline_of, plans_on, structure_sets_of
from apps.registry.models import ModelStatus, ModelVersion, Task
from apps.registry.scopes import Use
from apps.registry.selectors import Signatures, versions
from ml_engine.errors import InputError
from ml_engine.formats.case_archive import read_case
from ml_engine.patient.grid import Vector
from ml_engine.planning.case import PlanningCase
from ml_engine.planning.choices import build_case
from ml_engine.planning.fields import Geometry
from ml_engine.planning.ranking import Place, rank
from ml_engine.planning.templates import TEMPLATES
from ml_engine.voltron.plan_geometry import PlanGeometry, geometry_of
from ml_engine.voltron.shipped import check_fields

# A planned dose further than this from the prescription is one phase's, or was planned to another.
MAX_TARGET_MISS = 0.15


def cases() -> QuerySet[Case]:
    structure_set = ("structure_set__patient", "structure_set__job", "structure_set__replacement")
    return Case.objects.select_related(*structure_set, "setup", "job")


def cases_of_plan(plan: Plan) -> QuerySet[Case]:
    """The cases that predict this plan's beams."""
    return cases().filter(structure_set__in=structure_sets_of(plan))


def geometry(plan: Plan, case: Case) -> PlanGeometry:
    """A plan's fields and isocentres in this case. If it cannot be read, ``refusal`` says why."""
    try:
        outline = outline_of(plan.original_id or "")
        doses = outline.doses if plan.prescriptions is None else plan.prescriptions
        return geometry_of(replace(outline, doses=doses), case.facts.position)
    except InputError as error:
        return PlanGeometry(plan.label, refusal=str(error))


def stored_plans(case: Case) -> dict[PlanGeometry, Plan]:
    """The case's RT Plans by their geometry. Where two have the same, one that can be checked is given."""
    plans = plans_on(case.structure_set) if case.structure_set.facts else ()
    found = [(geometry(plan, case), plan) for plan in sorted(plans, key=lambda plan: not plan.not_checkable)]
    # An export without MU states no fractions, and is the same plan for all that.
    return dict({replace(own, fractions=None): (own, plan) for own, plan in found}.values())


def plans_of(case: Case) -> list[PlanGeometry]:
    """The geometries of the case's RT Plans, or of its archive's plans."""
    if case.structure_set.archive_id:
        return [reference.plan for reference in case.references.all() if reference.plan]
    return list(stored_plans(case))


def fractions_of(case: Case) -> int | None:
    """The fewest fractions that any of its plans states."""
    return min((plan.fractions for plan in plans_of(case) if plan.fractions), default=None)


def plan_of(reference: Reference) -> PlanGeometry | None:
    """The beams that gave a planned dose, as this release reads them. An earlier one refused more and read less."""
    plans = plans_on(reference.case.structure_set) if reference.plan and reference.plan_uid else ()
    own = [plan for plan in plans if plan.uid == reference.plan_uid]
    return geometry(own[-1], reference.case) if own else reference.plan


def archived(case: Case) -> PlanningCase | None:
    """The case as its archive states it, or none if it came as DICOM."""
    return read_case(read(sha256)) if (sha256 := case.structure_set.archive_id) else None


def planning_case(setup: Setup, isocentre_mm: Vector) -> PlanningCase:
    """The case to predict on, with the goals as they were stored, whatever the defaults have since become."""
    anatomy, stated = anatomy_of(setup.case.structure_set), archived(setup.case)
    return replace(
        build_case(anatomy, setup.choices, isocentre_mm, stated, setup.dvh_goals), goals=setup.goals
    )


def placed(prediction: DosePrediction) -> Geometry:
    """Its fields as they are predicted: only those away from its own isocentre state theirs."""
    centres_mm = [field.isocentre_mm or prediction.setup.isocentre_mm for field in prediction.geometry]
    return tuple(
        replace(field, isocentre_mm=None if centre_mm == prediction.isocentre_mm else centre_mm)
        for field, centre_mm in zip(prediction.geometry, centres_mm, strict=True)
    )


def linac_of(setup: Setup, plan: PlanGeometry | None = None) -> tuple[int | None, str]:
    """The id of the linac that gives a plan's fields, or else those that are tried on the case; and its MLC."""
    plans = stored_plans(setup.case)
    if plan and plan in plans and (own := plans[plan].machine):
        return own.pk, plan.mlc or own.mlc
    chosen_mlc = setup.machine.mlc if setup.machine else ""
    if plan and plan.mlc:
        return setup.machine_id if chosen_mlc in ("", plan.mlc) else None, plan.mlc
    own_plans = (each for each in plans if setup.machine_id in (None, plans[each].machine_id))
    return setup.machine_id, chosen_mlc or next((each.mlc for each in own_plans if each.mlc), "")


def equipment_of(prediction: DosePrediction, in_force: InForce) -> Chosen:
    """What is in force now for its fields."""
    return in_force.choose(
        prediction.geometry, prediction.machine_id, prediction.mlc, prediction.setup.energy
    )


def why_not_predicted(version: ModelVersion, fields: Geometry) -> str:
    """Why a model cannot predict these fields, if it cannot."""
    try:
        check_fields(version.card, fields)
    except InputError as error:
        return str(error)
    return ""


def why_outdated(setup: Setup) -> str:
    """Why predicting its geometries again would give other doses, if it would."""
    if setup.release != this_release():
        return "An earlier release set this case up."
    in_force = InForce(setup.case)
    for each in setup.predictions.filter(made_with__isnull=False).defer("summary"):
        if each.made_with and each.made_with.key not in ("", equipment_of(each, in_force).key):
            return "A beam or the CT calibration has changed since these doses were predicted."
    return ""


def usable_versions() -> QuerySet[ModelVersion]:
    return versions(Task.DOSE, *USABLE).defer("card")


def model_site(version: ModelVersion) -> str:
    """The site that a model was shipped for. It is blank for the general one."""
    return str(version.card.config.get("site") or "")


def _shipped(site: str) -> ModelVersion | None:
    """The newest shipped model of a site, or else the general one."""
    shipped = list(versions(Task.DOSE, *USABLE).filter(shipped=True))
    return next((one for wanted in (site, "") for one in shipped if model_site(one) == wanted), None)


def default_version(site: str = "", template: str = "") -> ModelVersion | None:
    """The model in force for the site, else the template's shipped one. No other is ever taken up unasked."""
    signed = Signatures(ModelVersion.objects.filter(task=Task.DOSE)).in_force(Use(site=site))
    return signed[0] if signed else _shipped(TEMPLATES[template].model_site if template in TEMPLATES else "")


def todays_version(setup: Setup) -> ModelVersion:
    """Its model, unless that is one that an earlier release shipped and nobody has commissioned."""
    version = setup.version
    if setup.release != this_release() and version.shipped and version.status != ModelStatus.COMMISSIONED:
        return _shipped(model_site(version)) or version
    return version


def signed_site_of(template: str) -> str:
    """The commissioned site that has a template's name, such as "Head & Neck" or "H&N" for head and neck."""

    def plain(name: str) -> str:
        letters = re.sub(r"\band\b|[\W_]", "", name.casefold())
        return {"hn": "headneck"}.get(letters, letters)

    names = {plain(template), plain(TEMPLATES[template].label)} if template in TEMPLATES else set()
    return next((site for site in signed_sites() if plain(site) in names), "")


def signed_sites() -> list[str]:
    """The treatment sites that any dose model, unless retired, was last commissioned for."""
    return sorted({site for version in versions(Task.DOSE).defer("card") for site in version.scope.sites})


def standing_withdrawals(setup: Setup) -> dict[Geometry, Withdrawal]:
    return {setup.standard(one.fields): one for one in setup.case.withdrawals.filter(ended_at=None)}


def withdrawal_of(setup: Setup, predictions: Iterable[DosePrediction]) -> dict[DosePrediction, Withdrawal]:
    """The withdrawal of each of its predictions that has one. A stored plan's own beams are never withdrawn."""
    standing = standing_withdrawals(setup)
    for plan in plans_of(setup.case) if standing else ():
        standing.pop(setup.geometry_of(plan), None)
    return {each: standing[each.geometry] for each in predictions if each.geometry in standing}


def geometries(setup: Setup) -> list[DosePrediction]:
    """The set-up's predictions that are not withdrawn."""
    predictions = setup.predictions.select_related("job").prefetch_related("comparisons__reference")
    withdrawn = withdrawal_of(setup, predictions)
    return [each for each in predictions if each not in withdrawn]


def _likeness(prediction: DosePrediction, made: MadeWith, in_force: InForce) -> tuple[Any, ...]:
    """What two doses must share to be ranked together. Their energies may differ, as part of their geometry."""
    shared = prediction.setup_id, prediction.release
    if made.key != equipment_of(prediction, in_force).key:  # the beams of another time, or a model's own
        return *shared, made.beams, made.key
    are_signed = frozenset(beam.version_id is not None for beam in made.beams)
    return *shared, are_signed, prediction.machine_id if any(are_signed) else None, prediction.mlc


def rankings(predictions: Sequence[DosePrediction]) -> list[list[tuple[DosePrediction, Place]]]:
    """A ranking for each set of a case's predictions that are alike, best first. The largest set comes first.

    Those without ``made_with`` are unfinished or not at equal coverage, and are left out.
    """
    if not predictions:
        return []
    alike: dict[tuple[Any, ...], list[DosePrediction]] = {}
    in_force = InForce(predictions[0].setup.case)
    for each in predictions:
        if each.made_with:
            alike.setdefault(_likeness(each, each.made_with, in_force), []).append(each)
    return [
        [(some[place.index], place) for place in rank([each.summary for each in some if each.summary])]
        for some in sorted(alike.values(), key=len, reverse=True)
    ]


def activity(case: Case) -> tuple[bool, str]:
    """Whether work on the case is under way, and a token that changes as it goes on."""
    predictions = DosePrediction.objects.filter(setup__case=case, setup=case.setup_id)
    comparisons = Comparison.objects.filter(prediction__in=predictions)
    jobs = [
        case.job_id,
        case.structure_set.job_id,
        *predictions.values_list("job", flat=True),
        *comparisons.values_list("job", flat=True),
        *Search.objects.filter(setup__case=case, setup=case.setup_id).values_list("job", flat=True),
    ]
    states = list(Job.objects.filter(pk__in=[pk for pk in jobs if pk]).values_list("pk", "state"))
    busy = bool(case.structure_set.due_at) or any(state in Job.UNFINISHED for _, state in states)
    return busy, digest([states, busy])[:16]


def own_comparisons() -> list[Comparison]:
    """The comparisons of each planned dose with the prediction of its own beams, but for replaced cases."""
    rows = Comparison.objects.exclude(gamma_map=None).filter(reference__case__structure_set__replacement=None)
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
