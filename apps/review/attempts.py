"""What a measured result is of, and when it was."""

from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

from apps.deliveries.parts import Slot
from apps.measurements.models import Measurement
from apps.measurements.selectors import history
from ml_engine.identifiers import name_key


def first_entered(result: Measurement) -> datetime:
    """A correction is no new attempt."""
    return (history(result)[0] if result.supersedes_id else result).recorded_at


def measured_by(result: Measurement, zone: ZoneInfo) -> datetime:
    """A date without a time is stored as midnight, though it may stand for any hour until it was entered."""
    if not result.measured_at:
        return first_entered(result)
    began = result.measured_at.astimezone(zone)
    return min(began + timedelta(days=1), first_entered(result)) if began.time() == time.min else began


def slot_of(result: Measurement) -> Slot:
    """Empty for the whole plan."""
    return result.beam_id or name_key(result.field_name)


def as_results_name(slot: Slot) -> Slot:
    """A plan's slot, as ``slot_of`` gives it for a result."""
    return name_key(slot) if isinstance(slot, str) else slot
