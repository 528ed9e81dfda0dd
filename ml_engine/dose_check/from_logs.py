"""A course's delivered dose from log files alone, without a database to link and sort them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime

from ml_engine.delivery.analysis import analyse
from ml_engine.delivery.matching import beam_signature, field_signature
from ml_engine.delivery.model import MachineLog, RTPlan
from ml_engine.delivery.named_plan import match_in_plan
from ml_engine.delivery.technique import technique
from ml_engine.delivery.visits import NEW_FRACTION_AFTER, STILL_LEAVES
from ml_engine.dose_check.delivered import LoggedField, fraction_dose
from ml_engine.dose_check.delivered_results import FractionDose
from ml_engine.dose_check.prepared import Prepared
from ml_engine.errors import InputError


@dataclass(frozen=True, eq=False)
class Visit:
    """The fields that were given at one sitting."""

    at: datetime | None
    fields: list[LoggedField]


def distinct_logs(logs: Iterable[MachineLog]) -> list[MachineLog]:
    """Each delivery once, although it may be named by both banks of a Dynalog, or by a log and its sidecar."""

    def content(log: MachineLog) -> tuple[object, ...]:
        arrays = (each for field in log.fields for each in (field.delivered.mu, *field.delivered.banks_mm))
        return log.delivered_at, *(each.tobytes() for each in arrays)

    return list({content(log): log for log in logs}.values())


def linked_fields(name: str, log: MachineLog, plan: RTPlan) -> list[LoggedField]:
    """A log's fields with their beams. One that fits no beam, or several, raises InputError."""
    signatures = {beam: beam_signature(plan, beam) for beam in plan.beams}
    linked = []
    for number, field in enumerate(log.fields, 1):
        beam, found = match_in_plan(field_signature(log, field), signatures)
        if not beam:
            raise InputError(
                f"its field {number} cannot be linked to a beam of the plan. {found.evidence}".rstrip(".")
            )
        key = name if len(log.fields) == 1 else f"{name}, field {number}"
        linked.append(LoggedField(key, beam.number, field, alone=bool(analyse(field, beam).findings)))
    return linked


def visits_of(logs: Mapping[MachineLog, list[LoggedField]]) -> list[Visit]:
    """The logs in time order, as fractions. The rest of an interrupted beam joins its start, even on a later day."""
    visits: list[Visit] = []
    last_at = None
    timed = [
        (log.delivered_at and log.delivered_at.replace(tzinfo=None), fields) for log, fields in logs.items()
    ]
    for at, fields in sorted(timed, key=lambda pair: str(pair[0] or "")):
        is_later = bool(at and last_at and at - last_at > NEW_FRACTION_AFTER)
        for each in fields:
            if unfinished := _unfinished(visits, each):
                unfinished.fields.append(each)
                continue
            if is_later or not visits:
                visits.append(Visit(at, []))
                is_later = False
            visits[-1].fields.append(each)
        last_at = last_at if is_later else at or last_at
    return visits


def _unfinished(visits: list[Visit], rest: LoggedField) -> Visit | None:
    for visit in reversed(visits if rest.field.start_mu else []):
        if own := [each for each in visit.fields if each.beam == rest.beam]:
            return visit if own[-1].field.stops_early else None
    return None


def dose_of_visit(prepared: Prepared, plan: RTPlan, visit: Visit) -> FractionDose:
    # A Clinac writes a Dynalog only when its leaves move.
    is_dynalog = visit.fields[0].field.log_format == "dynalog"
    unlogged = [beam.number for beam in plan.beams if is_dynalog and technique(beam.delivery) in STILL_LEAVES]
    return fraction_dose(prepared, plan, visit.fields, unlogged=unlogged)
