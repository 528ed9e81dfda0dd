"""Checks of the RT Plan itself, which need no other file."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from django.contrib.humanize.templatetags.humanize import ordinal
from django.db.models import FloatField
from django.db.models.fields.json import KT
from django.db.models.functions import Cast

from apps.machines.models import technique_choices
from apps.plans.models import Beam, Plan
from apps.policy.rules import MODULATED, Rules
from apps.review.course import planned_course_mu
from apps.review.marks import State
from ml_engine.delivery.leaf_speed import DOSE_RATE_MU_MIN, GANTRY_DEG_S

# Wide enough for wedges and several isocentres. They catch a slip of a factor, and leave the rest to the dose check.
LEAST_MU_PER_GY, MOST_MU_PER_GY, MOST_MODULATED_MU_PER_GY = 60, 600, 1200
SLOWED_BY = 1.5  # times the leaves' top speed, past which they and not the dose rate set the beam's pace
RECENT_BEAMS, FEWEST_PLANS, UNUSUAL_PERCENTILE = 2000, 20, 95


@dataclass(frozen=True)
class PlanCheck:
    key: str  # stored in signed decisions
    name: str
    value: str
    state: State  # FAILED and MISSING hold the plan on the worklist; a WARNING only informs
    words: str = ""

    @property
    def tone(self) -> str:
        return self.state.tone


def _prescribed_gy(plan: Plan) -> float | None:
    return max((one.dose_gy for one in plan.prescriptions or () if one.is_target), default=None)


def _beam_dose_gy(beam: Beam) -> float | None:
    return beam.mu / per_gy if (per_gy := beam.complexity.get("mu_per_gy")) else None


def doses_per_fraction_gy(plan: Plan, beams: Sequence[Beam]) -> tuple[float, ...]:
    """By its prescription and by its beams' doses, as far as it states each. Of several phases, the highest."""
    prescribed_gy, by_group = _prescribed_gy(plan), defaultdict(list)
    for beam in beams:
        for group in beam.fraction_groups:
            by_group[group].append(_beam_dose_gy(beam))
    found = [max(sum(filter(None, own)) for own in by_group.values())] if beams else []
    if not all(map(all, by_group.values())):
        found = []  # a part of the dose would put it in too lenient a class
    # A prescription shared out over several phases says nothing of any one of them.
    if prescribed_gy and plan.fractions and len(by_group) == 1:
        found.append(prescribed_gy / plan.fractions)
    return tuple(found)


def _approval(plan: Plan) -> PlanCheck:
    state, words = {
        "APPROVED": (State.PASSED, ""),
        "REJECTED": (State.FAILED, "The planning system has rejected this plan."),
    }.get(plan.approval, (State.WARNING, "It was exported before approval, so it may have changed since."))
    return PlanCheck("approval", "Approval", plan.approval.capitalize() or "Not stated", state, words)


def _machine(plan: Plan, beams: Sequence[Beam]) -> PlanCheck:
    names = sorted({beam.machine_name or "not stated" for beam in beams})
    if len(names) > 1:
        return PlanCheck(
            "machines", "Machine", ", ".join(names), State.FAILED, "Its beams name several machines."
        )
    if not plan.machine_id:
        return PlanCheck(
            "machine", "Machine", names[0], State.MISSING, "No machine here has the name in the plan."
        )
    return PlanCheck("machine", "Machine", names[0], State.PASSED)


def _energy(beams: Sequence[Beam]) -> PlanCheck:
    energies = ", ".join(sorted({beam.energy or "not stated" for beam in beams}))
    if blank := next((beam for beam in beams if not beam.energy), None):
        return PlanCheck("energy", "Energy", energies, State.FAILED, f"The plan gives no energy for {blank}.")
    return PlanCheck("energy", "Energy", energies, State.PASSED)


def _mu_per_gy(plan: Plan, beams: Sequence[Beam]) -> PlanCheck:
    prescribed_gy, course_mu = _prescribed_gy(plan), planned_course_mu(plan, beams)
    doses_gy = [_beam_dose_gy(beam) for beam in beams]
    ratios = [course_mu / prescribed_gy] if prescribed_gy and course_mu else []
    if all(doses_gy):
        ratios.append(sum(beam.mu for beam in beams) / sum(filter(None, doses_gy)))
    if not ratios:
        return PlanCheck("mu_per_gy", "MU per Gy", "Not known", State.WARNING, "The plan states no dose.")
    # A boost may carry the prescription of the whole course, and its beams' doses then tell the truth.
    ratio = ratios[0] if ratios[0] >= LEAST_MU_PER_GY else ratios[-1]
    most = MOST_MODULATED_MU_PER_GY if any(beam.technique in MODULATED for beam in beams) else MOST_MU_PER_GY
    value, usual = f"{ratio:,.0f} MU/Gy", f"{LEAST_MU_PER_GY} to {most:,} MU/Gy"
    if LEAST_MU_PER_GY <= ratio <= most:
        return PlanCheck("mu_per_gy", "MU per Gy", value, State.PASSED, f"Plausible is {usual}.")
    words = f"It gives {value} of the dose that it states, where {usual} is plausible."
    key = "prescription" if LEAST_MU_PER_GY <= ratios[-1] <= most else "mu_per_gy"
    return PlanCheck(key, "MU per Gy", value, State.FAILED, words)


def _leaf_speed(plan: Plan) -> PlanCheck:
    def check(value: str, state: State, words: str = "") -> PlanCheck:
        return PlanCheck("leaf_speed", "Leaf speed", value, state, words)

    if not (speed := plan.leaf_speed):
        return check("Not known", State.NOT_NEEDED, "It was stored before this was worked out.")
    if speed.needed_mm_s < 1:
        return check("Still", State.NOT_NEEDED, "No leaf moves while the beam is on.")
    value = f"{speed.needed_mm_s:.0f} mm/s"
    words = f"Beam {speed.beam_number} needs this at {DOSE_RATE_MU_MIN:g} MU/min and {GANTRY_DEG_S:g}°/s."
    if not speed.top_mm_s:
        return check(value, State.NOT_NEEDED, f"{words} The top speed of this MLC is not known.")
    words += f" The leaves reach {speed.top_mm_s:g} mm/s."
    if speed.needed_mm_s > SLOWED_BY * speed.top_mm_s:
        return check(value, State.WARNING, f"{words} The linac must slow down or hold the beam for them.")
    return check(value, State.PASSED, words)


def of_the_plan(plan: Plan, beams: Sequence[Beam]) -> list[PlanCheck]:
    """Those that follow from the plan alone, and so never change under a signature."""
    if not beams:
        return []
    return [
        _approval(plan),
        _machine(plan, beams),
        _energy(beams),
        _mu_per_gy(plan, beams),
        _leaf_speed(plan),
    ]


def beside_the_clinic(plan: Plan, beams: Sequence[Beam], rules: Rules | None) -> list[PlanCheck]:
    """How it compares with the clinic's recent plans. It reads thousands of rows, so only pages ask."""
    if not beams:
        return []
    others = Beam.objects.exclude(plan=plan).filter(plan__is_verification=False).order_by("-pk")
    columns = ("plan_id", "plan__patient__identifier", "plan__machine", "energy", "technique")
    recent = list(others.values_list(*columns, Cast(KT("complexity__mcs"), FloatField()))[:RECENT_BEAMS])
    tests = {one for one in {row[1] for row in recent} if rules and rules.is_machine_test(one or "")}
    on_machine = [(row[0], row[3]) for row in recent if plan.machine_id and row[2] == plan.machine_id]
    found = []
    unseen = {beam.energy for beam in beams} - {energy for _, energy in on_machine} - {""}
    if unseen and len({plan_id for plan_id, _ in on_machine}) >= FEWEST_PLANS:
        words = "No other recent plan uses it on this machine."
        found.append(
            PlanCheck("rare_energy", "Unusual energy", ", ".join(sorted(unseen)), State.WARNING, words)
        )
    scored = [(beam.complexity["mcs"], beam.technique) for beam in beams if beam.complexity.get("mcs")]
    if modulated := [pair for pair in scored if pair[1] in MODULATED]:
        mcs, technique = min(modulated)
        lowest: dict[int, float] = {}
        for plan_id, patient_id, _, _, theirs, score in recent:
            if theirs == technique and score and patient_id not in tests:
                lowest[plan_id] = min(score, lowest.get(plan_id, score))
        found.append(_complexity(mcs, technique, list(lowest.values())))
    return found


def _complexity(mcs: float, technique: str, others: list[float]) -> PlanCheck:
    """A lower modulation complexity score is the more complex. Ties count half."""
    words, kind = f"Its most modulated field has an MCS of {mcs:.2f}.", technique_choices()[technique]
    if len(others) < FEWEST_PLANS:
        words += (
            f" A percentile takes {FEWEST_PLANS} other plans of its technique, and there are {len(others)}."
        )
        return PlanCheck("complexity", "Complexity", "Too few plans", State.NOT_NEEDED, words)
    percentile = round(100 * sum((one > mcs) + (one == mcs) / 2 for one in others) / len(others))
    words += f" It is more complex than {percentile}% of the clinic's last {len(others)} such plans ({kind})."
    state = State.WARNING if percentile >= UNUSUAL_PERCENTILE else State.PASSED
    return PlanCheck("complexity", "Complexity", f"{ordinal(percentile)} percentile", state, words)
