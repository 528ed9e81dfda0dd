"""What the policy asks of a plan's class, and the plan does not yet have."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from django.template.defaultfilters import pluralize
from django.urls import reverse

from apps.deliveries.fractions import NO_PATIENT
from apps.deliveries.parts import Slot
from apps.dose_checks.status import CheckState
from apps.measurements.models import Measurement, ResultVerdict
from apps.policy.rules import Measure
from apps.registry.scopes import Use
from apps.review.attempts import first_entered, slot_of
from apps.review.evidence import Evidence
from apps.review.marks import Check, State
from apps.review.models import Status
from apps.review.needs import Checks, satisfies
from apps.review.points import FIRST, NO_PLAN, SIGNATURE, Cause, Point
from apps.review.providers import measured

# By the dose check's own code for what stands in its way: the words of the shared row, and its next step.
NO_DOSE_CHECK = {
    "no_ct": ("No dose check: the CT or its structures were not sent.", "Send the CT and structures"),
    "no_dose": ("No dose check: the planned dose was not sent.", "Send the planned dose"),
    "no_beam": ("No commissioned beam model covers the machine and energy.", "Commission a beam model"),
    "refused": ("No dose check: a beam or the set-up cannot be modelled.", "Check the MU elsewhere"),
    "not_run": ("No dose check has been run yet.", "Run the dose check"),
    "crashed": ("The dose check stopped on an error.", "Run the dose check again"),
}
RUNNING = Cause("dose:running", "The dose check is still being calculated.", "Wait for the dose check")
UNCLASSED = Cause(
    "unclassed",
    "Held to a stricter class: the dose per fraction, machine or technique cannot be told.",
    "Send the prescription, or measure",
)
UNTIED = Cause("untied", "A verification plan came without the plan that it verifies.", "Send the RT Plan")
# A planning system that writes prescriptions another way does so in every plan.
MISPRESCRIBED = Cause(
    "misprescribed",
    "The prescription in the RT Plan does not fit its MU and beam doses.",
    "Review the prescription",
)


def _doubt(evidence: Evidence, technique: str | None = None) -> Cause | None:
    """Why it is to be measured and signed, where that is only for want of knowing what it is."""
    plan, classed = evidence.plan, evidence.classed
    if plan.is_stand_in and not plan.patient_id:
        return NO_PLAN  # logs that name nobody are mostly of tests
    if classed and classed.unknown and classed.needs_of(technique, surely=True).measurement == Measure.NEVER:
        return NO_PLAN if plan.is_stand_in else UNCLASSED
    return None


def _missing(key: str, check: Check | None, words: str, cause: Cause) -> Point:
    return Point(f"need:{key}", Status.NOT_ASSESSED, words, is_need=True, check=check, cause=cause)


def plan_itself(evidence: Evidence) -> Iterator[Point]:
    if not (classed := evidence.classed) or classed.is_machine_test or evidence.plan.verifies_id:
        return
    if evidence.plan.is_verification and not classed.is_earlier:
        yield _missing("verified_plan", Check.PLAN, "The plan that it verifies has not arrived.", UNTIED)
        return
    for one in evidence.own_checks:
        is_news = one.key == "approval"  # the rest was in the plan when any decision was made
        if classed.is_earlier and not is_news:
            continue
        if one.state == State.FAILED:
            cause = MISPRESCRIBED if one.key == "prescription" else None
            yield Point(f"query:{one.key}", Status.PLAN_QUERY, one.words, is_need=not is_news, cause=cause)
        elif one.state == State.MISSING:
            words = "The RT Plan names a machine that is not set up here."
            cause = Cause(
                "no_machine", words, "Add the machine, or its name in plans", reverse("machines:list")
            )
            yield _missing(one.key, Check.PLAN, one.words, cause)


def new_test_patient(evidence: Evidence) -> Iterator[Point]:
    """A real patient's ID can fit a pattern, and the policy's signer saw only the patients of that day."""
    plan, classed = evidence.plan, evidence.classed
    if not (classed and classed.is_machine_test and classed.policy.pk):  # a preview names them all
        return
    may_treat = not (plan.is_verification or plan.intent in NO_PATIENT)
    if not (may_treat and ((plan.fractions or 0) > 1 or plan.structure_set_id)):
        return
    if classed.policy.rules.names_in_full(plan.patient_identifier):
        return
    if plan.patient_id not in evidence.sources.named_as_tests:
        cause = Cause(
            "new_test_patient",
            "A new patient's ID is like that of a machine test, but the plan looks like a treatment.",
            "Accept it as a test, or change the policy",
        )
        words = "Its patient ID makes it a machine test, which gets no check. Make sure that it is no real patient's."
        yield Point("new_test_patient", Status.PLAN_QUERY, words, cause=cause)


def dose_check(evidence: Evidence) -> Iterator[Point]:
    """A check that failed speaks for itself."""
    checks = evidence.checks
    if not checks.needs.dose_check:
        return
    if (dose := checks.dose).state in (CheckState.VERIFIED, CheckState.FAILED, CheckState.TOLERANCE):
        return
    if evidence.plan.is_stand_in:
        cause = NO_PLAN
    elif dose.state == CheckState.RUNNING:
        cause = RUNNING
    else:
        code = dose.cause if dose.cause in NO_DOSE_CHECK else "refused"
        page = reverse("beams:overview") if code == "no_beam" else ""
        cause = Cause(f"dose:{code}", *NO_DOSE_CHECK[code], page)
    yield _missing("dose", Check.DOSE, dose.words, cause)


def other_machines(evidence: Evidence) -> Iterator[Point]:
    """A dose check holds only on the linacs that its beam models are commissioned for."""
    elsewhere = set(evidence.delivered["machines"]) - {evidence.plan.machine_id}
    if not (elsewhere and evidence.checks.needs.dose_check):
        return
    if (dose := evidence.checks.dose).state != CheckState.VERIFIED or not dose.check:
        return
    signatures = evidence.sources.beam_signatures
    for machine_id in sorted(elsewhere):
        in_force = [
            next(signatures.covering(Use(machine_id, energy=one.energy)), None) for one in dose.check.beams
        ]
        trusted = [signed.version.pk if signed and not signed.is_doubted else 0 for signed in in_force]
        if trusted != [one.version_id for one in dose.check.beams]:
            name = evidence.sources.machines[machine_id]
            words = f"Delivered on {name}, which the dose check's beam model is not commissioned for."
            cause = Cause(f"moved:{machine_id}", words, "Review the change of machine")
            yield _missing(f"dose:{machine_id}", Check.DOSE, words, cause)


def prediction(evidence: Evidence) -> Iterator[Point]:
    checks = evidence.checks
    if not evidence.classed or evidence.classed.is_exempt or evidence.plan.is_verification:
        return
    triage = evidence.triage
    if checks.needs.prediction and not checks.is_predicted:
        cause = Cause("no_model", "No commissioned passing-rate model covers the plan.", "Commission a model")
        yield _missing("prediction", Check.PREDICTION, "No commissioned model has predicted it.", cause)
    if checks.is_cleared and checks.needs.measurement == Measure.UNLESS_CLEARED:
        yield Point("low_risk", Status.SIGNATURE_DUE, triage.reason, urgency=1, wants_reason=False)
    # The clinic's own model is heard whatever the class. The starter's flag is only a hint.
    for row in triage.rows:
        if row.fails and not triage.is_by_starter and row.slot in evidence.unmeasured:
            key = f"predicted_fail:{row.slot}"
            yield Point(key, Status.PREDICTED_FAIL, row.words, row.name, urgency=row.margin, is_triage=True)


def measurement(evidence: Evidence) -> Iterator[Point]:
    if not evidence.classed:
        return
    checks, triage = evidence.checks, evidence.triage
    failed = {
        point.subject for point in (*measured.results(evidence), *shortfalls(evidence)) if point.is_failure
    }
    lacking = [slot for slot in checks.unpassed if failed.isdisjoint(checks.results_of(slot))]
    margins = {row.slot: row.margin for row in triage.rows}
    doubts = {slot: _doubt(evidence, checks.techniques.get(slot)) for slot in lacking}
    count = list(doubts.values()).count(None)
    for slot in lacking:
        needs = checks.to_measure[slot]
        at = f" at {needs.criteria}" if needs.criteria else ""
        point = partial(
            Point,
            status=Status.MEASURE,
            words=_why_measure(checks, lacking, at),
            field=evidence.slots[slot],
            urgency=margins.get(slot, 100),
            next_step="" if doubts[slot] else f"Measure {count} field{pluralize(count)}{at}",
            cause=doubts[slot],
        )
        # The key that it has without a policy, so that signing one neither reopens a plan nor hides a doubt.
        is_asked_anyway = slot in evidence.unmeasured and not checks.is_cleared
        if is_asked_anyway:
            yield point(f"unmeasured:{slot}", is_triage=True)
        if needs.measurement == Measure.ALWAYS or not is_asked_anyway:
            yield point(f"need:measurement:{slot}:{needs.criteria}:{needs.tolerance_percent}", is_need=True)


def _why_measure(checks: Checks, lacking: list[Slot], at: str) -> str:
    if any(checks.results_of(slot) for slot in lacking):
        return f"It has results, but none that counts as a pass{at}."
    if len(lacking) < len(checks.to_measure):
        return f"{len(lacking)} of {len(checks.to_measure)} fields have no result."
    if checks.needs.measurement == Measure.ALWAYS:
        return f"Its class is always measured{at}."
    return checks.evidence.triage.why_measure


def _shortfall(checks: Checks, result: Measurement) -> Point | None:
    if not (under := list(checks.shortfalls(result))):
        return None
    needs = checks.needs_of(slot_of(result), under[-1])
    words = (
        f"Measured {result.rate_text} at {result.criteria_text}. "
        f"By {under[-1].policy} it needs {needs.tolerance_percent:g}% at {needs.criteria}."
    )
    return Point(
        f"short:{result.pk}:{result.beam_id}",
        Status.FAILED_MEASUREMENT,
        words,
        result.field_name,
        result.get_absolute_url(),
        result.pass_rate,
        is_failure=True,
        subject=result,
        is_need=under[0].policy.signed_at > first_entered(result),
    )


def shortfalls(evidence: Evidence) -> Iterator[Point]:
    """Results that the machine's limits let pass, and the tighter ones of the plan's class do not."""
    if not evidence.classed:
        return
    checks = evidence.checks
    failed_anyway = {point.subject for point in measured.results(evidence) if point.is_failure}
    for result in reversed(evidence.results):
        if result in failed_anyway or result.verdict in (ResultVerdict.ACTION, ResultVerdict.TOLERANCE):
            continue
        if point := _shortfall(checks, result):
            needs = checks.needs_of(slot_of(result), list(checks.shortfalls(result))[-1])
            repeats = (one for one in evidence.results if slot_of(one) == slot_of(result))
            if any(satisfies(one, needs) and measured.is_surely_after(one, result) for one in repeats):
                words = f"{point.words} A later attempt passed."
                point = replace(
                    point, status=Status.SIGNATURE_DUE, words=words, urgency=FIRST, is_failure=False
                )
            yield point
    for result in evidence.sources.superseded_passes[evidence.plan.pk]:
        if point := _shortfall(checks, result):
            how = "withdrawn" if (later := result.superseded_by).withdrawn else "corrected"
            yield replace(point, words=f"{point.words} That result was {how}: {later.reason}")


def signature(evidence: Evidence) -> Iterator[Point]:
    """Whoever began to decide on a plan has to finish, whatever its class."""
    if not evidence.classed:
        return
    words, is_asked = "Its class needs a physicist's signature.", evidence.checks.needs.signature
    if is_asked or evidence.has_been_decided:
        words = words if is_asked else "An earlier decision on it waits for an answer."
        yield Point(
            SIGNATURE, Status.SIGNATURE_DUE, words, urgency=2, wants_reason=False, cause=_doubt(evidence)
        )
