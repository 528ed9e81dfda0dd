from functools import lru_cache

from apps.files.services import read
from apps.plans.models import Beam
from ml_engine.delivery import model
from ml_engine.formats import parse_plan


@lru_cache(maxsize=32)
def _parsed(sha256: str) -> model.Plan:
    return parse_plan(read(sha256))


def planned(beam: Beam) -> model.Beam:
    """The beam with all its control points, from the stored RT Plan."""
    return next(one for one in _parsed(str(beam.plan.original_id)).beams if one.number == beam.number)
