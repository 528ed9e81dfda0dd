from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from django.db.models import Count, F, Max, QuerySet
from django.utils import timezone

from apps.audit.services import digest
from apps.dose.models import USABLE, Case, Comparison, DicomFile, Prediction, Setup, Withdrawal
from apps.jobs.models import Job
from apps.plans.models import Plan
from apps.registry.models import ModelVersion, Task
from apps.registry.scopes import Use
from apps.registry.selectors import Signatures, versions

# A planned dose further than this from the prescription is one phase's, or was planned to another.
MAX_TARGET_MISS = 0.15
STRAYS_SHOWN_FOR = timedelta(days=7)


def cases() -> QuerySet[Case]:
    return Case.objects.select_related("patient", "setup", "job")


def cases_of_plan(plan: Plan) -> QuerySet[Case]:
    """Those that hold this plan's beams, for a link from its page."""
    return cases().filter(patient=plan.patient_id, plans__uid=plan.uid).distinct()


def usable_versions() -> QuerySet[ModelVersion]:
    return versions(Task.DOSE, *USABLE).defer("card")


def default_version(site: str = "") -> ModelVersion | None:
    """The model in force for the site, else the shipped one. No other is ever taken up unasked."""
    in_force = Signatures(ModelVersion.objects.filter(task=Task.DOSE)).in_force(Use(site=site))
    return in_force[0] if in_force else usable_versions().filter(shipped=True).first()


def signed_sites() -> list[str]:
    return sorted({site for version in versions(Task.DOSE).defer("card") for site in version.scope.sites})


def withdrawal_of(case: Case, predictions: Iterable[Prediction]) -> dict[Prediction, Withdrawal]:
    """Those that are withdrawn. A stored plan's own beams never are, whichever came first."""
    standing = {tuple(one.gantry_deg): one for one in case.withdrawals.filter(ended_at=None)}
    plans = list(case.plans.all()) if standing else []
    return {
        each: standing[tuple(each.gantry_deg)]
        for each in predictions
        if tuple(each.gantry_deg) in standing and not any(map(each.has_beams_of, plans))
    }


def geometries(setup: Setup) -> list[Prediction]:
    """Its predictions that are not withdrawn."""
    predictions = setup.predictions.select_related("job").prefetch_related("comparisons__reference__plan")
    withdrawn = withdrawal_of(setup.case, predictions)
    return [each for each in predictions if each not in withdrawn]


def strays() -> list[dict[str, Any]]:
    """Recent files whose structure set has not arrived, by patient and frame of reference."""
    claimed = DicomFile.objects.filter(modality="RTSTRUCT").values("frame_uid")
    recent = DicomFile.objects.filter(received_at__gt=timezone.now() - STRAYS_SHOWN_FOR)
    files = recent.exclude(modality="RTPLAN").exclude(frame_uid__in=claimed).values("frame_uid", "patient_id")
    return [
        dict(row) for row in files.annotate(files=Count("pk"), last=Max("received_at")).order_by("-last")[:10]
    ]


def ranked(setup: Setup) -> list[Prediction]:
    """Best first by the goals, then those without a dose yet."""
    return sorted(
        geometries(setup), key=lambda each: (not each.summary, each.summary and each.summary["cost"], each.pk)
    )


def activity(case: Case) -> tuple[bool, str]:
    """Whether work on the case is under way, and a token that changes as it goes on."""
    predictions = Prediction.objects.filter(setup__case=case, setup=case.setup_id)
    comparisons = Comparison.objects.filter(prediction__in=predictions)
    jobs = [
        case.job_id,
        *predictions.values_list("job", flat=True),
        *comparisons.values_list("job", flat=True),
    ]
    states = list(Job.objects.filter(pk__in=[pk for pk in jobs if pk]).values_list("pk", "state"))
    busy = bool(case.due_at) or any(state in Job.UNFINISHED for _, state in states)
    return busy, digest([states, busy])[:16]


def own_comparisons() -> list[Comparison]:
    """Each planned dose against the prediction of its own beams."""
    rows = Comparison.objects.exclude(gamma_map=None).filter(
        prediction__gantry_deg=F("reference__plan__gantry_deg")
    )
    related = ("prediction__setup", "reference__plan", "reference__case__patient")
    unread = ("prediction__summary", "reference__case__suggestions")
    return [each for each in rows.select_related(*related).defer(*unread) if each.same_beams]


def in_force(comparison: Comparison) -> bool:
    return comparison.prediction.setup_id == comparison.reference.case.setup_id


def why_unfit(comparison: Comparison) -> str:
    """Why a planned dose would teach the model something wrong, if it would."""
    setup = comparison.prediction.setup
    if not setup.confirmed_at:
        return "its roles are not confirmed"
    if not comparison.summary or not comparison.same_beams:
        return "it has not been compared with the prediction of its own beams"
    if comparison.clipped:
        return "its dose grid ends where the patient still gets over 10% of the maximum"
    target = setup.targets[0]
    median_gy = next((h["d50_gy"] for h in comparison.summary["histograms"] if h["name"] == target.name), 0)
    if abs(median_gy / (target.dose_gy or 1) - 1) > MAX_TARGET_MISS:
        return f"its target gets {median_gy:.1f} Gy, but is prescribed {target.dose_gy:g} Gy"
    return ""
