import pytest

from ml_engine.beams.shipped import shipped_beam
from ml_engine.dose_check.beam_choice import choose_beams
from ml_engine.dose_check.recalculation import recalculate
from ml_engine.simulation.dose_case import simulate_case


@pytest.fixture(scope="package")
def case():
    return simulate_case(technique="sliding_window")


@pytest.fixture(scope="package")
def recalculated():
    """Recalculates a simulated case with the beam that planned it, as a commissioned one. Any part can be changed."""

    def run(case, *, commissioned=True, **changes):
        parts = {"plan": case.plan, "anatomy": case.anatomy, "planned": case.planned} | changes
        models = [shipped_beam("6X", "millennium120")] * commissioned
        return recalculate(beams=choose_beams(parts["plan"], models), **parts)

    return run


@pytest.fixture(scope="package")
def course(case, recalculated):
    return recalculated(case)
