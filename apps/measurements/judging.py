"""How a result stands against its limits."""

from apps.measurements.models import Measurement, Normalisation, PointDose, PointVerdict, ResultVerdict
from ml_engine.criteria import STANDARD, Criteria


def verdict(row: Measurement) -> ResultVerdict:
    """Judge a result against its limits, allowing for other criteria than the limits' own.

    A failure at looser criteria is a failure at the limit's, and a pass at stricter ones is a pass.
    """
    limit = Criteria.from_label(row.limit_criteria)
    looser = row.dose_percent >= limit.dose_percent and row.distance_mm >= limit.distance_mm
    stricter = row.dose_percent <= limit.dose_percent and row.distance_mm <= limit.distance_mm
    if row.pass_rate >= row.tolerance_percent:
        is_sound = not (row.missing or row.leniencies or row.course_in_doubt)
        proves = is_sound and stricter and row.cutoff_percent == limit.cutoff_percent
        return ResultVerdict.PASSED if proves else ResultVerdict.NOT_JUDGED
    if looser and row.normalisation != Normalisation.LOCAL:
        return ResultVerdict.ACTION if row.pass_rate < row.action_percent else ResultVerdict.TOLERANCE
    if row.source == Measurement.Source.PORTAL and limit in STANDARD:
        return ResultVerdict.NOT_JUDGED  # the same images have a rate at the limit's own criteria
    return ResultVerdict.LOW if row.pass_rate < row.action_percent else ResultVerdict.NOT_JUDGED


def point_verdict(row: PointDose) -> PointVerdict:
    """Too much dose and too little are judged alike."""
    size = abs(row.difference_percent)
    if size > row.action_percent:
        return PointVerdict.ACTION
    return PointVerdict.TOLERANCE if size > row.tolerance_percent else PointVerdict.PASSED
