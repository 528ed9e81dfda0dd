"""How each plan's dose check stands now. Only a pass that still holds reads as one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from django.db import models

from apps.dose_checks.models import Cause, CheckVerdict, DoseCheck, PlanDose
from apps.imaging.models import DicomFile, Patient, StructureSet
from apps.jobs.models import Job
from apps.plans.models import Plan
from apps.registry.models import ModelVersion
from apps.registry.scopes import Use
from apps.registry.selectors import is_doubted_for


class CheckState(models.TextChoices):
    FAILED = "failed", "Failed"
    TOLERANCE = "tolerance", "Out of tolerance"
    IMPOSSIBLE = "impossible", "Not checked"
    UNVERIFIED = "unverified", "Not verified"
    RUNNING = "running", "Being calculated"
    VERIFIED = "verified", "Passed"


TONES = {"failed": "bad", "tolerance": "warn", "running": "info", "verified": "good"}
DOUBTED = "It passed, but with a beam model that is now in doubt, so it verifies nothing."


@dataclass(frozen=True)
class CheckStatus:
    state: CheckState
    words: str
    cause: str = ""  # a Cause, where the plan waits for something
    check: DoseCheck | None = None

    @property
    def tone(self) -> str:
        return TONES.get(self.state, "unknown")


def _impossible(cause: str, words: str) -> CheckStatus:
    return CheckStatus(CheckState.IMPOSSIBLE, words, cause)


def lacking_pieces(plans: Sequence[Plan]) -> dict[int, CheckStatus]:
    """By plan id, for those that lack a file that a check needs."""
    sets = StructureSet.objects.filter(pk__in=[plan.structure_set_id or 0 for plan in plans])
    sets_by_id = sets.only("anatomy_id", "refusal").in_bulk()
    doses = DicomFile.objects.filter(
        modality="RTDOSE", refers_to__in=[plan.uid for plan in plans if plan.uid]
    )
    dosed = {(uid, Patient.key_for(patient)) for uid, patient in doses.values_list("refers_to", "patient_id")}
    found = {}
    for plan in plans:
        structures = sets_by_id.get(plan.structure_set_id or 0)
        pieces = (
            [] if structures and structures.anatomy_id else ["CT"] if structures else ["CT", "structure set"]
        )
        cause = Cause.NO_CT if pieces else Cause.NO_DOSE
        if (plan.uid, Patient.key_for(plan.patient_identifier)) not in dosed:
            pieces.append("planned dose")
        if plan.is_stand_in:
            found[plan.pk] = _impossible(
                Cause.NO_PLAN, "A dose check needs the RT Plan, which has not arrived."
            )
        elif structures and structures.refusal:
            found[plan.pk] = _impossible(Cause.REFUSED, f"Its CT cannot be used: {structures.refusal}.")
        elif pieces:
            listed = " and ".join(filter(None, [", ".join(pieces[:-1]), pieces[-1]]))
            found[plan.pk] = _impossible(cause, f"The dose check is waiting for the plan's {listed}.")
    return found


def statuses(plans: Sequence[Plan]) -> dict[int, CheckStatus]:
    """By plan id. Load the plans with their patients."""
    found = lacking_pieces(plans)
    if not (whole := [plan for plan in plans if plan.pk not in found]):
        return found
    large = "course", "current_check__result", "current_check__volumes"
    rows = PlanDose.objects.select_related("current_check", "job").defer(*large)
    by_id = rows.in_bulk([plan.pk for plan in whole])

    @cache
    def is_doubted(version_id: int, machine_id: int, energy: str) -> bool:
        version = ModelVersion.objects.defer("card").get(pk=version_id)
        return is_doubted_for(version, Use(machine=machine_id, energy=energy))

    for plan in whole:
        found[plan.pk] = status = _status(plan, by_id.get(plan.pk) or PlanDose())
        check = status.check
        if (
            check
            and status.state == CheckState.VERIFIED
            and any(is_doubted(one.version_id, check.machine_id, one.energy) for one in check.beams)
        ):
            found[plan.pk] = CheckStatus(CheckState.UNVERIFIED, DOUBTED, Cause.NO_BEAM, check)
    return found


def _status(plan: Plan, row: PlanDose) -> CheckStatus:
    check = row.current_check
    if check and not row.check_asked_at and check.machine_id == plan.machine_id:
        if check.verdict == CheckVerdict.UNVERIFIED:
            return CheckStatus(CheckState.UNVERIFIED, check.sentence, Cause.NO_BEAM, check)
        states = {
            "action": CheckState.FAILED,
            "tolerance": CheckState.TOLERANCE,
            "passed": CheckState.VERIFIED,
        }
        return CheckStatus(states[check.verdict], check.sentence, check=check)
    if row.obstacle and not row.check_asked_at:
        return _impossible(row.cause, row.obstacle)
    if not (row.check_asked_at or row.fractions_asked_at or row.recheck_asked_at):
        words = (
            "on the linac that it now belongs to" if check else "since it arrived before dose checks began"
        )
        return _impossible(Cause.NOT_RUN, f"Its dose has not been checked {words}.")
    if row.job and row.job.state in (Job.State.FAILED, Job.State.CANCELLED):
        return _impossible(Cause.CRASHED, "The job that recalculates its dose failed or was cancelled.")
    return CheckStatus(CheckState.RUNNING, "Its dose is being recalculated.")


def status_of(plan: Plan) -> CheckStatus:
    return statuses([plan])[plan.pk]
