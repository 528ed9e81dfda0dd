"""The dose engine's speed against PyDoseRT 1.5's, which must be installed: ``python -m benchmarks.dose_peer FOLDER``.

Both get the same voxels, the same beam directions and two threads. PyDoseRT uses its FFT back end, and is handed
each direction's fluence ready made. On arcs it would take many minutes, so it is timed on a few directions and that
time is scaled to them all. It has no couch angle, so it gets none. The correlation shows that it did the same work.
"""

import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from ml_engine.delivery.maps import fluence
from ml_engine.delivery.model import Delivery
from ml_engine.dose.engine import THREADS, calculate
from ml_engine.dose.irradiation import Irradiation
from ml_engine.dose.medium import Medium
from ml_engine.dose.views import sectors_of
from ml_engine.dose_check.beam_choice import choose_beams
from ml_engine.dose_check.recalculation import recalculate, shot_of
from ml_engine.formats.plan_case import load_plan_case
from qaplatform.console import print_table

TIMED_DIRECTIONS, KERNEL_PIXELS = 4, 51


def peer_dose(medium: Medium, views: list[Irradiation]) -> tuple[np.ndarray, float]:
    from pydosert import DoseEngine
    from pydosert.data import BeamSequence, MachineConfig

    machine = MachineConfig(preset="varian_10MV")
    count = len(views)
    maps = torch.tensor(np.stack([fluence(view.delivery).values for view in views]), dtype=torch.float32)
    beams = BeamSequence(
        mus=torch.ones(count),
        leaf_positions=torch.zeros(count, machine.number_of_leaf_pairs, 2),
        jaw_positions=torch.zeros(count, 2),
        field_size=(400, 400),
        iso_center=tuple(np.subtract(views[0].isocentre_mm, medium.grid.origin_mm)),
        sid=1000.0,
        gantry_angles=torch.tensor([view.delivery.gantry_deg[0] for view in views]).float().deg2rad(),
        collimator_angles=torch.tensor([view.delivery.collimator_deg[0] for view in views]).float().deg2rad(),
    )
    engine = DoseEngine(
        machine,
        KERNEL_PIXELS,
        medium.grid.spacing_mm,
        medium.grid.shape,
        beams,
        device="cpu",
        conv_backend="fft",
    )
    started_s = time.perf_counter()
    with torch.no_grad():
        dose = engine.compute_dose(beams, torch.from_numpy(medium.density)[None], fluence_maps=maps[None])
    return dose[0].numpy(), time.perf_counter() - started_s


def measure(path: Path) -> list[str]:
    case = load_plan_case(path)
    beams = choose_beams(case.plan)
    patient = recalculate(case.plan, case.anatomy, beams).patient  # this also compiles
    medium = patient.medium
    shots = [shot_of(beam, beams, patient.position)[1] for beam in case.plan.beams]
    started_s = time.perf_counter()
    calculate(medium, shots)
    own_s = time.perf_counter() - started_s
    views = [(sector.beam, aim, parts) for sector in sectors_of(shots) for aim, parts in sector.views.items()]
    timed = []
    for beam, aim, parts in views[:: max(len(views) // TIMED_DIRECTIONS, 1)][:TIMED_DIRECTIONS]:
        delivery = parts[0].delivery
        assert isinstance(delivery, Delivery)
        still = replace(delivery, gantry_deg=np.full(len(delivery.mu), aim.gantry_deg))
        timed.append(Irradiation(still, beam, shots[0].isocentre_mm))
    dose, peer_s = peer_dose(medium, timed)
    peer_s *= len(views) / len(timed)
    likeness = np.corrcoef(dose[medium.body], calculate(medium, timed)[medium.body])[0, 1]
    return [
        path.stem,
        str(len(views)),
        f"{own_s:.2f}",
        f"{peer_s:.1f}",
        f"{peer_s / own_s:.0f}",
        f"{likeness:.2f}",
    ]


if __name__ == "__main__":
    torch.set_num_threads(THREADS)
    heads = ["Case", "Directions", "Seconds", "PyDoseRT", "Ratio", "Correlation"]
    paths = [each for path in map(Path, sys.argv[1:]) for each in (sorted(path.glob("*.zip")) or [path])]
    print_table([heads, *map(measure, paths)])
