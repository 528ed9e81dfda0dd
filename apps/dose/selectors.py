from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Any

from django.db.models import Count, F, Max, QuerySet
from django.utils import timezone

from apps.audit.services import digest
from apps.dose.models import USABLE, Case, Comparison, DicomFile, Prediction, Setup
from apps.jobs.models import Job
from apps.plans.models import Plan
from apps.registry.models import ModelVersion, Status, Task
from apps.registry.selectors import evidence_of, versions
from ml_engine.voltron.presets import LABELS

# A planned dose further than this from the prescription is one phase's, or was planned to another.
MAX_TARGET_MISS = 0.15
PARTS = {"base": "The model it started from", **LABELS, "ensemble": "This model"}
STRAYS_SHOWN_FOR = timedelta(days=7)


def cases() -> QuerySet[Case]:
    return Case.objects.select_related("patient", "setup", "job")


def cases_of_plan(plan: Plan) -> QuerySet[Case]:
    """Those that hold this plan's beams, for a link from its page."""
    return cases().filter(patient=plan.patient_id, plans__uid=plan.uid).distinct()


def usable_versions() -> QuerySet[ModelVersion]:
    return versions(Task.DOSE, *USABLE).defer("card")


def default_version() -> ModelVersion | None:
    """The newest commissioned model, else the shipped one. A fine-tuned one is never taken up unasked."""
    usable = usable_versions()
    return usable.filter(status=Status.COMMISSIONED).first() or usable.filter(shipped=True).first()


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
    predictions = setup.predictions.select_related("job").prefetch_related("comparisons__reference__plan")
    return sorted(
        predictions, key=lambda each: (not each.summary, each.summary and each.summary["cost"], each.pk)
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


@dataclass(frozen=True)
class Validation:
    version: ModelVersion
    comparisons: list[Comparison]  # the latest of each planned dose, of patients that it has not learned from
    held_out_here: bool  # it was fine-tuned here, and checked on patients kept out of that

    @property
    def parts(self) -> list[tuple[str, dict[str, float]]]:
        """Mean scores on the patients held out of its training."""
        held_out = self.version.card["metrics"].get("held_out", {})
        return [(label, held_out[part]) for part, label in PARTS.items() if part in held_out]

    @cached_property
    def held_out_plans(self) -> list[tuple[Comparison, dict[str, Any]]]:
        """Those of this clinic, each with its scores before and after fine-tuning."""
        plans = self.version.card["metrics"].get("plans", []) if self.held_out_here else []
        scores = {int(plan["key"]): plan for plan in plans if plan["key"].isdecimal()}
        rows = Comparison.objects.select_related("reference__plan", "reference__case__patient")
        return [(each, scores[each.pk]) for each in rows.filter(pk__in=scores)]

    @property
    def fingerprint(self) -> str:
        return digest([evidence_of(self.version), [each.pk for each in self.comparisons]])

    @property
    def obstacle(self) -> str:
        if self.comparisons or self.held_out_here:
            return ""
        return (
            "Commissioning needs this model's prediction of at least one plan whose planned dose is stored."
        )


def validation_of(version: ModelVersion) -> Validation:
    seen = set(version.card["data"].get("trained_on", []))
    latest = {
        each.reference_id: each
        for each in own_comparisons()
        if each.prediction.setup.version_id == version.pk
        and each.prediction.setup.confirmed_at
        and each.reference.case.person not in seen
    }
    return Validation(
        version, list(latest.values()), not version.shipped and "held_out" in version.card["metrics"]
    )
