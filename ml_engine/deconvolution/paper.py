"""The method of Schönfeld et al. (2021) as published: a plain network per chamber, and a sweep over its size."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from ml_engine.deconvolution import train
from ml_engine.deconvolution.inputs import PAPER, Design, smooth
from ml_engine.deconvolution.model import Model
from ml_engine.deconvolution.network import TrainingWindows, fit
from ml_engine.deconvolution.pairs import Pair
from ml_engine.deconvolution.predict import sharpen
from ml_engine.profiles.compare import agreement
from ml_engine.profiles.detectors import DetectorSpec
from ml_engine.profiles.response import Response
from ml_engine.simulation.scans import SimulatedLinac, Tank, profile

# The paper's nominal field sizes, depths and split.
TRAINING_FIELDS_MM = (3, 5, 7, 10, 15, 20, 30, 40)
TEST_FIELDS_MM = (4, 6, 8, 9, 12, 17, 25, 35)
TRAINING_DEPTHS_MM, VALIDATION_DEPTHS_MM, TEST_DEPTHS_MM = (15, 100, 200), (50,), (15, 50, 100, 200)
# A source that widens the 3 mm field to the paper's 5.6 mm, scanned as there.
LINAC = SimulatedLinac(source_mm=1.9)
TANK = Tank(step_mm=0.3, noise=0.001, ssd_mm=900)


@dataclass(frozen=True)
class Trial:
    inputs: int
    hidden: int
    gamma_percent: float


def simulate_pairs(
    response: Response,
    fields_mm: Sequence[float],
    depths_mm: Sequence[float],
    rng: np.random.Generator,
    linac: SimulatedLinac = LINAC,
    tank: Tank = TANK,
) -> list[Pair]:
    """Simulate a noisy pair at each field size and depth. As in the paper, the reference is then smoothed."""
    pairs = []
    for field_mm, depth_mm in product(fields_mm, depths_mm):
        chamber, reference = (
            profile(linac, field_mm, depth_mm, seen, tank, rng) for seen in (response, None)
        )
        smoothed = smooth(reference, PAPER.smoothing_mm)(reference.position_mm)
        pairs.append(Pair(chamber, replace(reference, signal=smoothed)))
    return pairs


def train_paper(
    detector: DetectorSpec, pairs: Sequence[Pair], simulated: bool, design: Design = PAPER
) -> Model:
    """Train the paper's network on the pairs alone, with no simulated linacs."""
    rng, response = np.random.default_rng(0), Response.of(detector)
    cases = [pair.aligned(response) for pair in pairs]
    network = train.new_network(design)
    fit(network, TrainingWindows.join([train.examples(case, design, 150, rng) for case in cases]), steps=150)
    sizes_mm, widths_mm = [pair.field_mm for pair in pairs], [pair.metrics[0].width_mm for pair in pairs]
    ranges = replace(
        train.simulated_ranges(response),
        field_mm=(min(sizes_mm), max(sizes_mm)),
        width_mm=(min(widths_mm), max(widths_mm)),
        max_step_mm=design.spacing_mm,
    )
    name = f"{detector.name} deconvolution, {design.inputs} inputs and {design.hidden} neurons"
    return train.to_model(network, design, detector.name, response, ranges, name=name, simulated=simulated)


def sweep(
    detector: DetectorSpec,
    training: Sequence[Pair],
    validation: Sequence[Pair],
    simulated: bool,
    inputs: Sequence[int] = (5, 9, 13, 17),
    hidden: Sequence[int] = (10, 14, 18),
) -> tuple[Model, list[Trial]]:
    """The best network by gamma (1%/0.5 mm, 10% cut-off) on the training and validation pairs, and every trial."""
    models: list[Model] = []
    trials: list[Trial] = []
    for window, neurons in product(inputs, hidden):
        models.append(
            train_paper(detector, training, simulated, replace(PAPER, inputs=window, hidden=neurons))
        )
        found = [
            agreement(p.reference, sharpen(p.chamber, models[-1]), 1, 0.5, 10)
            for p in (*training, *validation)
        ]
        rate = np.average([one.pass_rate for one in found], weights=[one.points for one in found])
        trials.append(Trial(window, neurons, float(rate)))
    return models[int(np.argmax([trial.gamma_percent for trial in trials]))], trials
