"""How far a plan's course has come, from its logs, its treatment records and what people have said."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from functools import cached_property
from zoneinfo import ZoneInfo

from django.contrib.postgres.aggregates import ArrayAgg
from django.db.models import Max, Sum

from apps.deliveries.fractions import NEW_FRACTION_AFTER
from apps.deliveries.models import Fraction
from apps.plans.models import Beam, Plan, TreatmentRecord
from apps.plans.treatment_records import beams_given, in_force
from apps.policy.models import FirstTreatment
from apps.review.due import progress_words
from ml_engine.delivery.treatment_record import RecordedBeam

MEASURED_WITHIN = timedelta(hours=1)  # of its phantom's delivery


@dataclass(frozen=True)
class Logged:
    """A fraction that the logs show."""

    plan_id: int
    started_at: datetime
    ended_at: datetime
    mu: float | None
    beam_ids: frozenset[int | None]


def logged_fractions(plan_ids: Iterable[int]) -> list[Logged]:
    rows = Fraction.objects.filter(plan__in=plan_ids).values_list("pk", "plan_id", "started_at")
    totals = rows.annotate(
        ended_at=Max("fields__delivered_at"),
        mu=Sum("fields__delivered_mu"),
        beam_ids=ArrayAgg("fields__beam"),
    ).order_by("started_at")
    return [
        Logged(plan_id, began, ended or began, mu, frozenset(beam_ids))
        for _, plan_id, began, ended, mu, beam_ids in totals
    ]


@dataclass
class Session:
    """A fraction that treatment records show."""

    record: TreatmentRecord  # its first
    given: list[RecordedBeam] = field(default_factory=list)  # in time order, with their zones

    @property
    def at(self) -> datetime:
        return self.given[0].at

    @property
    def fraction_number(self) -> int | None:
        return self.given[0].fraction_number

    @property
    def beams(self) -> list[str]:
        return list(dict.fromkeys(one.name or f"beam {one.number or 'unnamed'}" for one in self.given))

    @property
    def mu(self) -> float | None:
        return _total(one.mu for one in self.given)

    def mu_of(self, beam: Beam) -> float | None:
        """All its parts. None if the records leave that open."""
        if any(one.number is None for one in self.given):
            return None
        return _total(one.mu for one in self.given if one.number == beam.number)

    def distance_to(self, logged: Logged) -> timedelta:
        return min(
            beam.apart_from(at, that_day=NEW_FRACTION_AFTER)
            for beam in self.given
            for at in (logged.started_at, logged.ended_at)
        )


def _total(amounts: Iterable[float | None]) -> float | None:
    listed = list(amounts)
    return None if None in listed else sum(amount or 0 for amount in listed)


def planned_course_mu(plan: Plan, beams: Sequence[Beam]) -> float | None:
    return _total(beam.course_mu or (plan.fractions and beam.mu * plan.fractions) for beam in beams) or None


@dataclass
class Course:
    plan: Plan
    beams: Sequence[Beam]
    zone: ZoneInfo
    logged: Sequence[Logged]
    logged_elsewhere: Sequence[Logged]  # on other plans of its UID, to which a record refers as well
    records: Sequence[TreatmentRecord]
    stated: FirstTreatment | None
    measurements: Sequence[tuple[datetime, datetime]]  # when each was made, and when it was entered

    def day(self, moment: datetime) -> date:
        return moment.astimezone(self.zone).date()

    def _end_of(self, day: date) -> datetime:
        return datetime.combine(day, time.max, self.zone)

    @cached_property
    def _sessions(self) -> list[Session]:
        sessions: dict[object, Session] = {}
        for beam, record in sorted(beams_given(self.records, self.zone).items(), key=lambda pair: pair[0].at):
            key = beam.fraction_group, beam.fraction_number or self.day(beam.at)
            sessions.setdefault(key, Session(record)).given.append(beam)
        return list(sessions.values())

    @cached_property
    def _paired(self) -> list[tuple[Session, Logged | None]]:
        """Each session with the logged fraction that is nearest in time. None serves two."""
        by_day = defaultdict(list)
        for one in (*self.logged, *self.logged_elsewhere) if self._sessions else ():
            for day in {self.day(one.started_at), self.day(one.ended_at)}:
                by_day[day].append(one)
        pairs = [
            (session.distance_to(one), index, one)
            for index, session in enumerate(self._sessions)
            for day in {self.day(beam.at) for beam in session.given}
            for offset in (-1, 0, 1)
            for one in by_day[day + timedelta(days=offset)]
        ]
        found: dict[int, Logged] = {}
        taken: set[Logged] = set()
        for distance, index, one in sorted(pairs, key=lambda pair: pair[:2]):
            if distance <= NEW_FRACTION_AFTER and index not in found and one not in taken:
                found[index] = one
                taken.add(one)
        return [(session, found.get(index)) for index, session in enumerate(self._sessions)]

    def _is_set_aside(self, moment: datetime) -> bool:
        return bool(self.stated and self.stated.sets_aside_until and moment <= self.stated.sets_aside_until)

    @cached_property
    def _recorded(self) -> list[tuple[Session, Logged | None]]:
        return [pair for pair in self._paired if not self._is_set_aside(pair[0].at)]

    @property
    def unlogged(self) -> list[Session]:
        """The fractions that have a treatment record but no log."""
        return [session for session, logged in self._recorded if not logged]

    @cached_property
    def unlogged_beams(self) -> list[tuple[Session, Logged | None, Beam]]:
        """Each beam that has no log in a fraction that has a treatment record."""
        return [
            (session, logged, beam)
            for session, logged in self._recorded
            for beam in self.beams
            if not logged or (logged.plan_id == self.plan.pk and beam.pk not in logged.beam_ids)
        ]

    @cached_property
    def only_recorded_beams(self) -> set[tuple[datetime, int]]:
        """Those that were given in a fraction whose other beams have logs: when it began, and the beam's id."""
        return {
            (logged.started_at, beam.pk)
            for session, logged, beam in self.unlogged_beams
            if logged and any(one.number == beam.number and one.mu != 0 for one in session.given)
        }

    @cached_property
    def set_aside(self) -> set[datetime]:
        """When each logged delivery began that was not of the patient."""
        return {one.started_at for one in set(self.logged) - set(self._treatments)}

    @cached_property
    def _summary(self) -> TreatmentRecord | None:
        """The latest, unless a person has said otherwise since."""
        summaries = [one for one in in_force(self.records) if one.first_treatment_on]
        if self.stated and self.stated.day:
            summaries = [one for one in summaries if one.received_at > self.stated.at]
        return max(summaries, key=lambda one: (one.fractions_delivered or 0, one.pk), default=None)

    @property
    def has_one_group(self) -> bool:
        return len({group for beam in self.beams for group in beam.fraction_groups}) == 1

    @cached_property
    def _treatments(self) -> list[Logged]:
        """The logged fractions, less those that were of a phantom before the patient began."""
        left = [one for one in self.logged if not self._is_set_aside(one.started_at)]
        recorded = {logged for _, logged in self._recorded}
        firsts = [self.day(one.at) for one, _ in self._recorded if one.fraction_number == 1]
        begins = self._summary.first_treatment_on if self._summary else None
        if begins := begins or (min(firsts, default=None) if self.has_one_group else None):
            left = [one for one in left if one in recorded or self.day(one.started_at) >= begins]
        measured = {self._delivery_for(*times) for times in self.measurements} - recorded
        first = next((one for one in left if one not in measured), None)
        until = self.day(first.started_at) if first else date.max
        return [one for one in left if one not in measured or self.day(one.started_at) > until]

    def _delivery_for(self, measured_at: datetime, entered_at: datetime) -> Logged | None:
        """The delivery that a result was measured on. A date without a time is stored as midnight."""
        that_day = [one for one in self.logged if self.day(one.started_at) == self.day(measured_at)]
        if measured_at.astimezone(self.zone).time() == time.min:
            return next((one for one in reversed(that_day) if one.started_at <= entered_at), None)
        near = (one for one in that_day if abs(one.started_at - measured_at) <= MEASURED_WITHIN)
        return min(near, key=lambda one: abs(one.started_at - measured_at), default=None)

    @property
    def _only_recorded(self) -> list[Session]:
        return [one for one, logged in self._recorded if not (logged and logged.plan_id == self.plan.pk)]

    @cached_property
    def _start(self) -> tuple[datetime | None, str]:
        """A day without a time counts as its end, so that a delivery on that day is the more exact."""
        starts = [(one.started_at, "its first log") for one in self._treatments[:1]]
        for session in self._only_recorded[:1]:
            at = session.at if session.given[0].has_time else self._end_of(self.day(session.at))
            starts.append((at, "a treatment record"))
        if self._summary and self._summary.first_treatment_on:
            starts.append((self._end_of(self._summary.first_treatment_on), "a treatment summary"))
        # A day that was still to come when it was entered is only a booking.
        if self.stated and self.stated.day and self.stated.day < self.day(self.stated.at):
            starts.append((self._end_of(self.stated.day), f"{self.stated.user}"))
        return min(starts) if starts and not self.plan.is_verification else (None, "")

    @property
    def first_treated_at(self) -> datetime | None:
        return self._start[0]

    @property
    def starts_with_a_log(self) -> bool:
        return any(one.started_at == self.first_treated_at for one in self._treatments[:1])

    @property
    def first_on(self) -> date | None:
        """The day of its first fraction, given or booked."""
        if self.first_treated_at:
            return self.day(self.first_treated_at)
        return self.stated.day if self.stated else None

    @property
    def first_source(self) -> str:
        if self.first_treated_at:
            return f"from {self._start[1]}"
        return f"booked by {self.stated.user}" if self.stated and self.stated.day else ""

    @property
    def has_logs(self) -> bool:
        return bool(self._treatments)

    @property
    def counted(self) -> int:
        """The fractions that a log or a record shows."""
        return len(self._treatments) + len(self._only_recorded)

    @property
    def given(self) -> int:
        """Records know of fractions from before the platform had any file."""
        numbers = [one.fraction_number or 0 for one, _ in self._recorded if self.has_one_group]
        return max(self.counted, (self._summary and self._summary.fractions_delivered) or 0, *numbers)

    @property
    def planned(self) -> int | None:
        return self.plan.fractions

    @property
    def progress(self) -> str:
        return progress_words(self.given, self.planned, has_started=bool(self.first_treated_at))

    @property
    def cumulative_mu(self) -> float | None:
        """None if some fraction's MU is not known."""
        amounts = [*(one.mu for one in self._treatments), *(one.mu for one in self._only_recorded)]
        return _total(amounts) if amounts and len(amounts) == self.given else None

    @property
    def planned_mu(self) -> float | None:
        return planned_course_mu(self.plan, self.beams)
