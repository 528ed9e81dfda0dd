"""Simulated treatment plans. One seed always gives one plan."""

from dataclasses import replace

import numpy as np

from ml_engine.delivery.mlc import MLCS, mlc_key
from ml_engine.delivery.model import NO_JAW_MM, Delivery, LeafLayer, PlanBeam, RTPlan
from ml_engine.errors import InputError
from ml_engine.simulation import sequencing
from ml_engine.simulation.targets import Target

SEQUENCERS = {
    "open": sequencing.rectangle,
    "static": sequencing.conformal,
    "dynamic_wedge": sequencing.conformal,
    "conformal_arc": sequencing.conformal,
    "step_and_shoot": sequencing.step_and_shoot,
    "sliding_window": sequencing.sliding_window,
    "vmat": sequencing.vmat,
    "sweeping_gap": sequencing.sweeping_gap,
}
_SHARES = (0.04, 0.05, 0.04, 0.04, 0.21, 0.22, 0.40, 0)  # no patient gets a sweeping gap
MODULATED = ("step_and_shoot", "sliding_window", "vmat")
_ARCS = ("conformal_arc", "vmat")
_MU_PER_GY = 125.0  # an open field at a typical depth
_MISSING_JAWS = {"halcyon": 4, "mridian": 4, "agility": 2}


def simulate_plan(
    seed: int,
    technique: str | None = None,
    mlc: str = "millennium120",
    complexity: float | None = None,
    *,
    beams: int | None = None,
    size_mm: float | None = None,
    energy: str = "6X",
    patient_id: str | None = None,
    machine_name: str = "",
) -> RTPlan:
    """A plan for a random target; whatever is left as None is drawn from the seed.

    ``technique`` is a key of ``SEQUENCERS``. ``complexity`` runs from 0, nearly conformal, to 1, narrow and
    ragged apertures with several times the MU. ``size_mm`` is the target's longest side. The UID follows
    from the seed alone, so give each plan its own.
    """
    rng = np.random.default_rng([seed, 0x9A45])
    mlc = mlc_key(mlc)
    reach_mm = min(float(edges[-1]) for edges in MLCS[mlc].boundaries_mm)
    # Drawn whether or not they are used, so that fixing one leaves the others as they were.
    drawn_technique, drawn_complexity = str(rng.choice(list(SEQUENCERS), p=_SHARES)), rng.beta(2.2, 2.6)
    drawn_size_mm = float(np.clip(rng.lognormal(np.log(105), 0.55), 15, 1.55 * reach_mm))
    technique = technique or drawn_technique
    complexity = drawn_complexity if complexity is None else complexity
    size_mm = drawn_size_mm if size_mm is None else size_mm
    if technique == "dynamic_wedge" and _MISSING_JAWS.get(mlc) == 4:
        technique = "static"  # no jaw to make the wedge with
    if technique not in SEQUENCERS:
        raise InputError(f"unknown technique; choose from {', '.join(SEQUENCERS)}")
    if not (0 <= complexity <= 1 and 10 <= size_mm <= 2 * reach_mm):
        raise InputError(f"complexity runs from 0 to 1, and size from 10 to {2 * reach_mm:g} mm on this MLC")

    target = Target.random(rng, size_mm)
    dose_gy, fractions = (8.0, 5) if size_mm < 45 else ((2.0, 30), (1.8, 28), (2.67, 15))[rng.integers(3)]
    fewest, most = (1, 3) if technique in _ARCS else (5, 7) if technique in MODULATED else (2, 4)
    drawn_beams, first_deg = int(rng.integers(fewest, most + 1)), int(rng.integers(0, 72))
    count = beams or drawn_beams
    made = []
    for index in range(count):
        if technique in _ARCS:
            gantry_deg, collimator_deg = _arc(rng, clockwise=index % 2 == 0)
        else:
            gantry_deg = np.array([(first_deg + index * 360 // count) % 360], dtype=float)
            collimator_deg = float(rng.choice([0, 0, 0, 10, 90, 345]))
        own = float(np.clip(complexity + rng.normal(0, 0.05), 0, 1))
        delivery = _delivery(rng, target, technique, mlc, gantry_deg, collimator_deg, own, dose_gy / count)
        name = f"{'Arc' if technique in _ARCS else 'Field'} {index + 1}"
        made.append(PlanBeam(index + 1, name, delivery, energy, machine_name, dose_gy / count))
    return RTPlan(
        uid=f"2.25.{int.from_bytes(np.random.default_rng([seed, 0x01D]).bytes(15))}",
        label=f"SIM-{seed}"[:16],
        patient_id=patient_id or f"SIM{seed:06d}",
        patient_name=f"Simulated^{seed}",
        beams=tuple(made),
        fractions_by_group={1: fractions},
    )


def _arc(rng: np.random.Generator, clockwise: bool) -> tuple[np.ndarray, float]:
    span_deg = 358 if rng.random() < 0.65 else int(rng.integers(90, 260))
    start_deg = 181 + int(rng.integers(0, 359 - span_deg))
    gantry_deg = np.linspace(start_deg, start_deg + span_deg, span_deg // 2 - 1).round(1) % 360
    turn_deg = float(rng.choice([10, 15, 30, 30, 45, 85]))
    return (gantry_deg, turn_deg) if clockwise else (gantry_deg[::-1], 360 - turn_deg)


def _delivery(
    rng: np.random.Generator,
    target: Target,
    technique: str,
    mlc: str,
    gantry_deg: np.ndarray,
    collimator_deg: float,
    complexity: float,
    dose_gy: float,
) -> Delivery:
    layers = MLCS[mlc].boundaries_mm
    reach_mm = min(float(edges[-1]) for edges in layers)
    # Stacked layers are offset by half a leaf, so together they shape rows half as wide.
    edges_mm = np.unique(np.concatenate(layers).round(3))
    edges_mm = edges_mm[np.abs(edges_mm) <= reach_mm + 0.01]
    y_mm = (edges_mm[1:] + edges_mm[:-1]) / 2
    view = sequencing.BeamsEyeView(target, gantry_deg, collimator_deg, y_mm)
    sequence = SEQUENCERS[technique](rng, view, complexity)
    left_mm, right_mm = (
        bank.clip(5 - reach_mm, reach_mm - 5) for bank in (sequence.left_mm, sequence.right_mm)
    )
    rows = np.flatnonzero(~np.isnan(left_mm).all(axis=0))
    box_mm = np.array(
        [np.nanmin(left_mm) - 2, np.nanmax(right_mm) + 2, edges_mm[rows[0]], edges_mm[rows[-1] + 1]]
    ).round(1)
    parked_mm = box_mm[0] - 3
    missing = _MISSING_JAWS.get(mlc, 0)
    box_mm[:missing] = [-NO_JAW_MM, NO_JAW_MM, -NO_JAW_MM, NO_JAW_MM][:missing]
    points = len(sequence.weight)
    delivery = Delivery(
        mu=sequence.weight * round(dose_gy * _MU_PER_GY / sequence.duty, 1),
        # Shut tips leak, so stacked layers do not meet at the same place.
        layers=tuple(
            _layer(edges, y_mm, left_mm, right_mm, parked_mm + 2 * n) for n, edges in enumerate(layers)
        ),
        jaws_mm=np.tile(box_mm, (points, 1)),
        gantry_deg=np.resize(gantry_deg, points),
        collimator_deg=np.full(points, collimator_deg),
        couch_deg=np.zeros(points),
    )
    return _wedged(rng, delivery) if technique == "dynamic_wedge" else delivery


def _layer(
    boundaries_mm: np.ndarray, y_mm: np.ndarray, left_mm: np.ndarray, right_mm: np.ndarray, parked_mm: float
) -> LeafLayer:
    """Each pair opens as far as the rows behind it need. Unused pairs meet outside the field."""
    x1_mm, x2_mm = np.full((2, len(left_mm), len(boundaries_mm) - 1), np.nan)
    for row, pair in enumerate(np.searchsorted(boundaries_mm, y_mm) - 1):
        x1_mm[:, pair] = np.fmin(x1_mm[:, pair], left_mm[:, row])
        x2_mm[:, pair] = np.fmax(x2_mm[:, pair], right_mm[:, row])
    x1_mm, x2_mm = (np.nan_to_num(bank, nan=parked_mm).round(2) for bank in (x1_mm, x2_mm))
    return LeafLayer(boundaries_mm, x1_mm, x2_mm)


def _wedged(rng: np.random.Generator, still: Delivery) -> Delivery:
    """The open field, then one Y jaw closes across it with the beam on."""
    points = 21
    moving = still.at(np.zeros(points))
    closed = np.r_[0, np.linspace(0, 1, points - 1)]
    y1_mm, y2_mm = still.jaws_mm[0, 2:]
    side = int(rng.integers(2))
    moving.jaws_mm[:, 2 + side] += (1 - 2 * side) * closed * max(y2_mm - y1_mm - 5, 0)
    thin_end = np.exp(rng.uniform(0.002, 0.008) * (y2_mm - y1_mm) * closed)
    return replace(moving, mu=np.r_[0, thin_end[1:]] * still.total_mu / thin_end[points // 2])
