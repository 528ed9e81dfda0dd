"""What a record-and-verify system says was given to a patient."""

from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta, tzinfo


@dataclass(frozen=True)
class RecordedBeam:
    """One delivery of a treatment beam. The rest of an interrupted beam is another."""

    at: datetime  # naive unless the record gives its zone
    number: int | None  # in the plan
    name: str
    mu: float | None  # delivered
    fraction_number: int | None
    fraction_group: int | None = None
    has_time: bool = True  # false when only the day is known

    def in_zone(self, zone: tzinfo) -> "RecordedBeam":
        """With its time read on the clinic's clock, unless the record gave a zone."""
        return self if self.at.tzinfo else replace(self, at=self.at.replace(tzinfo=zone))

    def apart_from(self, moment: datetime, *, that_day: timedelta) -> timedelta:
        """One without a time is ``that_day`` from any moment of its day. Give it its zone first."""
        if self.has_time:
            return abs(moment - self.at)
        return that_day if moment.astimezone(self.at.tzinfo).date() == self.at.date() else timedelta.max


@dataclass(frozen=True)
class TreatmentRecord:
    """One session's beams, or a summary of the course so far."""

    uid: str
    patient_id: str
    patient_name: str
    plan_uid: str
    machine_name: str = ""
    beams: tuple[RecordedBeam, ...] = ()
    first_treatment_on: date | None = None
    fractions_delivered: int | None = None
