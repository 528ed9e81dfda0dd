"""Training a chamber's model on many simulated linacs."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch

from ml_engine.bundles import Bundle, Card
from ml_engine.deconvolution.inputs import Design, smooth, windows
from ml_engine.deconvolution.model import TASK, Model, ScanRanges
from ml_engine.deconvolution.network import TrainingWindows, WindowNetwork, fit
from ml_engine.deconvolution.pairs import ScanWithTruth
from ml_engine.deconvolution.predict import sharpen
from ml_engine.profiles.detectors import DetectorSpec
from ml_engine.profiles.metrics import profile_metrics
from ml_engine.profiles.response import Response
from ml_engine.progress import Progress, silent, within
from ml_engine.simulation.beam_profiles import beam_profile, random_beam
from ml_engine.simulation.scans import SimulatedLinac, Tank, dose, scan_of

FIELD_MM = (5.0, 400.0)
DEPTH_MM = (5.0, 350.0)
ENERGY = (4.0, 18.0)
TRAINING_SEED = 0
DECONVOLUTION_USE = (
    "Removes this chamber's blur from crossline and inline photon profiles in water, scanned across the "
    "chamber's axis. A physicist reviews each result before it goes into a beam model."
)


def max_step_mm(response: Response) -> float:
    """The longest scan step to train on. A step of σ still samples all the detail that the chamber passes."""
    return round(max(response.sigma_mm, 1.0), 1)


def design_for(response: Response) -> Design:
    """A window that reaches about six σ to each side, and 10 mm at least."""
    return Design(spacing_mm=max(round(0.635 * response.sigma_mm, 1), 1.0))


def plausible_responses(response: Response, rng: np.random.Generator) -> list[Response]:
    """The response and others like it. A chamber's dimensions give only its width, and that to about 4%."""
    return [response] + [
        Response.with_sigma(
            response.sigma_mm * rng.uniform(0.96, 1.04),
            response.radius_mm * rng.uniform(0.6, 1),
            wall=rng.uniform(0, 0.45),
            tails=rng.random(),
        )
        for _ in range(40)
    ]


def simulate(responses: Sequence[Response], count: int, rng: np.random.Generator) -> Iterator[ScanWithTruth]:
    """Simulate scans, each with its own linac, field, depth and tank, and one of the responses."""
    steps_mm = [step for step in (0.3, 0.5, 0.5, 1.0, 1.0, 1.0, 2.0) if step <= max_step_mm(responses[0])]
    for _ in range(count):
        field_mm = float(np.exp(rng.uniform(np.log(0.8 * FIELD_MM[0]), np.log(1.05 * FIELD_MM[1]))))
        depth_mm = DEPTH_MM[0] + (DEPTH_MM[1] - DEPTH_MM[0]) * rng.random() ** 1.5
        tank = Tank(
            rng.choice(steps_mm), rng.uniform(0.0003, 0.002), rng.uniform(0, 0.02), rng.choice([900, 1000])
        )
        x_mm, values = beam_profile(
            random_beam(rng),
            field_mm,
            depth_mm,
            tank.ssd_mm,
            by_leaves=rng.random() < 0.4,
            slope_per_mm=rng.uniform(-0.008, 0.008) if rng.random() < 0.08 else 0.0,
        )
        measured = scan_of(
            x_mm, values, field_mm, depth_mm, responses[int(rng.integers(len(responses)))], tank, rng
        )
        inside = np.abs(x_mm) <= measured.position_mm[-1]
        yield ScanWithTruth(measured, replace(measured, position_mm=x_mm[inside], signal=values[inside]))


def examples(case: ScanWithTruth, design: Design, points: int, rng: np.random.Generator) -> TrainingWindows:
    """Draw training windows from one scan, most of them on its edges."""
    smoothed = smooth(case.measured, design.smoothing_mm)
    ends_mm = np.array([scan.position_mm[[0, -1]] for scan in (case.measured, case.truth)])
    x_mm = np.arange(ends_mm[:, 0].max(), ends_mm[:, 1].min(), 0.25)
    seen = smoothed(x_mm)
    peak = float(case.measured.signal.max())
    steep = np.abs(np.gradient(seen))
    near_edge = np.convolve(steep > 0.15 * steep.max(), np.ones(33), "same") > 0
    chance = near_edge / near_edge.sum() + 0.25 / len(x_mm)
    # Evenly through the distribution, so that a few points cover both edges.
    shares = (np.arange(points) + rng.random()) / points
    at_mm = np.interp(shares, np.cumsum(chance) / chance.sum(), x_mm)
    found = windows(smoothed, peak, at_mm, design)
    wanted = np.interp(at_mm, case.truth.position_mm, case.truth.signal)
    return TrainingWindows(found.views, (wanted - found.base) / found.scale, found.scale / peak)


def new_network(design: Design) -> WindowNetwork:
    return WindowNetwork(design, torch.Generator().manual_seed(TRAINING_SEED))


def simulated_ranges(response: Response) -> ScanRanges:
    """The range of scans that training on simulated linacs covers."""
    sharpest = SimulatedLinac(4.0, source_mm=0.4, electron_mm=0.25, far_electron_mm=1.2, far_electrons=0.15)
    x_mm, values = dose(sharpest, FIELD_MM[0], DEPTH_MM[0], 900)
    tank = Tank(step_mm=0.2, noise=0, jitter_mm=0, ssd_mm=900)
    smallest = profile_metrics(
        scan_of(x_mm, values, FIELD_MM[0], 0, response, tank, np.random.default_rng(0))
    )
    return ScanRanges(
        width_mm=(round(smallest.width_mm, 1), 560.0),
        field_mm=FIELD_MM,
        depth_mm=DEPTH_MM,
        energy=ENERGY,
        max_step_mm=max_step_mm(response),
        min_penumbra_mm=round(0.95 * (smallest.penumbra_mm or 0), 2),
    )


def to_model(
    network: WindowNetwork, design: Design, detector: str, response: Response, ranges: ScanRanges, **card: Any
) -> Model:
    """Pack a trained network into a model. ``card`` holds the remaining fields of its card."""
    config = {"detector": detector, "design": asdict(design), "response": asdict(response)}
    fields: dict[str, Any] = {
        "task": TASK,
        "intended_use": DECONVOLUTION_USE,
        "config": config,
        "input_ranges": asdict(ranges),
    }
    return Model.from_bundle(Bundle(Card(**fields, **card), network.arrays()))


def train_simulated(
    detector: DetectorSpec, linacs: int = 2000, steps: int = 150, progress: Progress = silent
) -> Model:
    """A model for any chamber, from its dimensions alone."""
    response, rng = Response.of(detector), np.random.default_rng(TRAINING_SEED)
    design = design_for(response)
    parts: list[TrainingWindows] = []
    for case in simulate(plausible_responses(response, rng), linacs, rng):
        progress(0.2 * len(parts) / linacs, "simulating linacs")
        parts.append(examples(case, design, 24, rng))
    network = new_network(design)
    fit(
        network,
        TrainingWindows.join(parts),
        steps,
        progress=within(progress, 0.2, 0.95),
    )
    facts = (network, design, detector.name, response, simulated_ranges(response))
    card: dict[str, Any] = {"name": f"{detector.name} deconvolution", "simulated": True}
    held_out = list(simulate(plausible_responses(response, rng), max(linacs // 8, 10), rng))
    data = {
        "simulated_linacs": linacs,
        "held_out_linacs": len(held_out),
        "seed": TRAINING_SEED,
        "steps": steps,
    }
    return to_model(*facts, **card, data=data, metrics=_score(to_model(*facts, **card), held_out))


def _score(model: Model, cases: list[ScanWithTruth]) -> dict[str, float]:
    errors_mm = []
    for case in cases:
        truth = profile_metrics(case.truth)
        widths_mm = [
            profile_metrics(s, truth.shape).penumbra_mm
            for s in (case.measured, sharpen(case.measured, model))
        ]
        if truth.penumbra_mm and None not in widths_mm:
            errors_mm.append(np.abs(np.array(widths_mm) - truth.penumbra_mm))
    before_mm, after_mm = np.mean(errors_mm, axis=0).round(3).tolist()
    return {"simulated_penumbra_error_before_mm": before_mm, "simulated_penumbra_error_mm": after_mm}
