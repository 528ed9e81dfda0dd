"""What treatment records and dates say that the logs do not."""

from collections.abc import Iterator

from django.utils import timezone

from apps.deliveries.fractions import STILL_LEAVES
from apps.deliveries.parts import SUM_FLOOR_MU, SUM_TOLERANCE
from apps.review.evidence import Evidence
from apps.review.marks import Check
from apps.review.models import Status
from apps.review.points import Cause, Point
from apps.review.providers.delivered import IRREGULAR, TOO_MUCH

NOT_BEGUN = Cause(
    "no_logs",
    "The first treatment date has passed, and no log has come.",
    "Find the logs, or correct the date",
)


def writes_no_log(evidence: Evidence) -> bool:
    """A Clinac writes a Dynalog only when its leaves move."""
    if not (evidence.beams and all(beam.technique in STILL_LEAVES for beam in evidence.beams)):
        return False
    machine = evidence.sources.machines.get(evidence.plan.machine_id or 0)
    return bool(machine and machine.log_format == "dynalog")


def missing_logs(evidence: Evidence) -> Iterator[Point]:
    """Logs are read at night, so today's are not late."""
    if not evidence.checks.needs.logs or writes_no_log(evidence):
        return
    course = evidence.course
    today = course.day(timezone.now())
    for session in course.unlogged:
        if (day := course.day(session.at)) < today:
            name = session.record.machine_name or "a machine"
            words = f"Fractions on {name} have a treatment record but no log."
            yield Point(
                f"unlogged:{session.fraction_number}:{day}",
                Status.NOT_ASSESSED,
                f"The fraction of {day} has a treatment record but no log.",
                page=session.record.get_absolute_url(),
                check=Check.LOGS,
                cause=Cause(f"unlogged:{name}", words, "Find the logs"),
            )
    if course.first_on and course.first_on < today and not course.counted:
        words = f"Its first treatment date was {course.first_on}, and no log has come."
        yield Point("need:logs", Status.NOT_ASSESSED, words, is_need=True, check=Check.LOGS, cause=NOT_BEGUN)


def surplus(evidence: Evidence) -> Iterator[Point]:
    """Where every fraction has its log, the logs say this themselves."""
    course = evidence.course
    if course.records and course.planned and course.given > max(course.planned, len(course.logged)):
        words = f"With its treatment records, {course.given} fractions of {course.planned} have been given."
        yield Point(
            f"surplus:recorded:{course.given}",
            Status.DELIVERY_FAULT,
            words,
            urgency=TOO_MUCH,
            is_failure=True,
        )


def wrong_mu(evidence: Evidence) -> Iterator[Point]:
    """Of beams without a log. Today's fraction may be under way, and each beam can have a record of its own."""
    course = evidence.course
    for session, logged, beam in course.unlogged_beams if course.has_one_group else ():
        day, mu = course.day(session.at), session.mu_of(beam)
        if mu is None or abs(mu - beam.mu) <= max(SUM_TOLERANCE * beam.mu, SUM_FLOOR_MU):
            continue
        if logged and not mu and beam.technique not in STILL_LEAVES:
            continue  # the logs say so themselves
        if (is_over := mu > beam.mu) or day < course.day(timezone.now()):
            yield Point(
                f"{'too_much' if is_over else 'missing'}:recorded:{day}:{beam.pk}:{mu:.1f}",
                Status.DELIVERY_FAULT,
                f"The treatment record of {day} gives {beam} {mu:.1f} MU, where {beam.mu:.1f} were due.",
                beam.name,
                session.record.get_absolute_url(),
                TOO_MUCH if is_over else IRREGULAR,
                is_failure=is_over,
            )
