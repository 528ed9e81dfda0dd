"""Simulated plans, delivered and measured: examples whose passing rates have known causes."""

import multiprocessing
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np

from ml_engine.beams.shipped import shipped_beams
from ml_engine.delivery.complexity import complexity
from ml_engine.delivery.model import Delivery, PlanBeam
from ml_engine.delivery.technique import technique
from ml_engine.gpr.examples import Example, ExampleField, FieldMetrics
from ml_engine.gpr.inputs import field_input
from ml_engine.progress import Progress, silent
from ml_engine.simulation.linac import NO_FAULTS, Faults, deliver
from ml_engine.simulation.plans import simulate_plan
from ml_engine.simulation.portal import TYPICAL, Portal, measure

# A clinic that the starter has not seen: its leaves leak more than planned, where the typical one's leak less.
OTHER_CLINIC = TYPICAL.with_machine(gap_mm=0.8, tongue=0.45, transmission=1.45, output=1.008)

_MLCS = {
    "millennium120": 0.5,
    "hd120": 0.22,
    "agility": 0.15,
    "halcyon": 0.07,
    "millennium80": 0.04,
    "mridian": 0.02,
}
# In patients' plans, many MU always come with exposed leaf sides. Sweeping gaps tell the two apart.
_PATTERN_SHARE = 0.05
_FIRST_DAY = datetime(2024, 1, 1, tzinfo=UTC)


def measured_plan(
    seed: int,
    portal: Portal = TYPICAL,
    *,
    fault_share: float = 0.0,
    beams: int | None = None,
    mlc: str | None = None,
    kind: str | None = None,
    energy: str = "6X",
) -> list[Example]:
    """Simulate a plan, deliver and measure it, and give an example for each beam. A higher seed is later."""
    rng = np.random.default_rng([seed, 0xE21D])
    plan, examples = simulate_plan(seed, kind, mlc := mlc or _draw_mlc(rng), energy=energy), []
    for beam in plan.beams[:beams]:
        faulty = rng.random() < fault_share
        log = deliver(beam, rng, _random_faults(rng, beam) if faulty else NO_FAULTS)
        delivered = _lagging(log.delivered, rng.uniform(0.3, 2.5)) if rng.random() < 0.15 else log.delivered
        metrics = complexity(beam.delivery, beam.dose_gy)
        before, after = (
            ExampleField(field_input(*given).to_bytes(), metrics, mlc, technique(beam.delivery), beam.energy)
            for given in ((beam.delivery,), (log.planned, delivered))
        )
        rates = measure(beam.delivery, delivered, rng, portal, energy)
        # A plan gives no sign of a fault in its delivery, so only the log's view is worth learning from.
        views = ((after,), ()) if faulty else ((before,), (after,))
        examples.append(
            Example(plan.patient_id, plan.uid, _FIRST_DAY + timedelta(minutes=seed), rates, *views)
        )
    return examples


def any_measured_plan(seed: int, fault_share: float) -> list[Example]:
    """Two beams of a plan or test pattern, on any MLC and at any of its energies. More would teach little more."""
    rng = np.random.default_rng([seed, 0xBEA3])
    mlc = _draw_mlc(rng)
    energies = [beam.energy for beam in shipped_beams() if beam.mlc == mlc] or ["6FFF"]
    energy = "6X" if "6X" in energies and rng.random() < 0.5 else str(rng.choice(energies))
    kind = "sweeping_gap" if rng.random() < _PATTERN_SHARE else None
    return measured_plan(seed, fault_share=fault_share, beams=2, mlc=mlc, kind=kind, energy=energy)


def checked_plan(seed: int, portal: Portal, error_sd: float, **options: Any) -> list[Example]:
    """A measured plan whose planning system gets its dose wrong by a share that its leaves give no sign of.

    Its dose check's figures are drawn, not calculated: they see that error, with one of their own half as large.
    """
    rng = np.random.default_rng([seed, 0xD05E])
    error = rng.normal(0, error_sd)
    seen_percent = -100 * (error + rng.normal(0, error_sd / 2))
    planning = replace(portal.planning, output=portal.planning.output * (1 + error))
    examples = measured_plan(seed, replace(portal, planning=planning), **options)
    gap_mm = np.mean([one.planned[0].metrics["mean_gap_mm"] or 1 for one in examples])
    figures = {
        "gap_sensitivity_percent": float(100 * 0.5 / gap_mm),
        "dose_gamma_pass_rate": 100 - float(rng.gamma(2, 0.2 + seen_percent**2 / 10)),
        "dose_target_difference_percent": seen_percent,
    }
    return [with_figures(example, figures) for example in examples]


def with_figures(example: Example, figures: FieldMetrics) -> Example:
    planned, delivered = (
        tuple(replace(one, figures=figures) for one in view) for view in (example.planned, example.delivered)
    )
    return replace(example, planned=planned, delivered=delivered)


def measured_plans(
    one: Callable[[int], list[Example]], seeds: Sequence[int], workers: int = 1, progress: Progress = silent
) -> list[Example]:
    """The examples of many plans, in the order of their seeds. ``one`` is ``measured_plan`` or a partial."""
    examples = one(seeds[0])  # compiles the kernels once, before the workers look for them
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"))
    try:
        rest = pool.map(one, seeds[1:], chunksize=8) if workers > 1 else map(one, seeds[1:])
        for done, more in enumerate(rest, 2):
            progress(done / len(seeds), f"simulated {done} of {len(seeds)} plans")
            examples += more
    finally:
        pool.shutdown(cancel_futures=True)
    return examples


def _draw_mlc(rng: np.random.Generator) -> str:
    return str(rng.choice(list(_MLCS), p=list(_MLCS.values())))


def _random_faults(rng: np.random.Generator, beam: PlanBeam) -> Faults:
    """Draw a fault, mostly near the size at which a measurement starts to show it, and sometimes gross."""
    size = float(rng.choice([-1, 1]) * rng.lognormal(0, 0.9))
    layer = beam.delivery.layers[0]
    leaf = (int(rng.integers(2)), int(rng.choice(np.flatnonzero((layer.x2_mm > layer.x1_mm).any(axis=0)))))
    jaws_mm = np.roll([-8 * abs(size), 0, 0, 0], rng.integers(4))
    choices = (
        Faults(bank_offset_mm=(0.5 * size, 0)),
        Faults(bank_offset_mm=(0.3 * size, 0.3 * size)),
        Faults(bank_offset_mm=(-1.5 * size, 1.5 * size)),
        Faults(mu_scale=float(np.exp(0.015 * size))),
        Faults(mu_scale=float(np.exp(0.06 * size))),
        Faults(leaf_offsets_mm={leaf: 3 * size}),
        Faults(slow_leaves_mm_s={leaf: 3 / abs(size)}),
        Faults(jaw_offset_mm=tuple(jaws_mm.tolist())),
    )
    return choices[rng.integers(len(choices))]


def _lagging(delivered: Delivery, samples: float) -> Delivery:
    """Delay the leaves, as older MLC controllers follow the dose some tens of milliseconds late."""
    return replace(delivered, layers=delivered.at(np.arange(len(delivered.mu)) - samples).layers)
