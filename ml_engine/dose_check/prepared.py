"""All that a fraction's dose needs of a patient, in a form that is small and quick to load."""

import hashlib
import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ml_engine.beams.model import BeamModel
from ml_engine.delivery.model import RTPlan
from ml_engine.dose.medium import Medium
from ml_engine.dose_check.beam_choice import BeamChoice
from ml_engine.dose_check.changes import figures_gy
from ml_engine.dose_check.delivered_results import CourseBasis, SampledStructure
from ml_engine.dose_check.patient import Bolus, Patient
from ml_engine.dose_check.recalculation import Recalculation
from ml_engine.dose_check.stored_plan import anonymous, plan_from_parts, plan_parts
from ml_engine.dose_check.structures import Lattice, Structure, box_of, grown, mean_of
from ml_engine.errors import InputError
from ml_engine.patient.dvh import NEAR_MAXIMUM_CC
from ml_engine.patient.grid import Box, Grid, bounding_box, vector
from ml_engine.patient.occupancy import box_around

PREPARED_VERSION = 1
# Together these keep a fraction's record under 20 kB.
MAX_STRUCTURES, MAX_SAMPLES = 60, 3000
_MOST_SAMPLES = {True: 800, False: 200}  # for one target, and for one organ
_TARGET_WEIGHT = 4  # a target gets as many samples as this many organs
_PEAK_SHARE, _PEAK_PARTS = 0.8, 3
_NOTABLE = 0.1  # of the highest dose


@dataclass(frozen=True, eq=False)
class Followed:
    """A structure whose delivered dose is followed."""

    name: str
    is_target: bool
    lattice: Lattice
    picks: np.ndarray  # which of the lattice's points are the basis's samples
    # Finer points in the box around a large organ's hottest part, since a near-maximum is only two voxels.
    peak: Lattice | None = None

    def figures_gy(self, dose_gy: np.ndarray, grid: Grid) -> np.ndarray:
        lattice = self.lattice
        if not self.peak:
            return figures_gy(self.is_target, lattice.values(dose_gy, grid), lattice.point_cc)
        elsewhere = lattice.inside.copy()
        elsewhere[box_around(self.peak.extent_mm, lattice.grid)] = False
        parts = (each for each in (self.peak, Lattice(lattice.grid, elsewhere)) if each.inside.any())
        return np.max(
            [figures_gy(False, each.values(dose_gy, grid), each.point_cc) for each in parts], axis=0
        )


@dataclass(frozen=True, eq=False)
class Prepared:
    basis: CourseBasis
    plan: RTPlan  # its beams and fractions, without its patient
    patient: Patient
    beams: BeamChoice
    structures: Sequence[Followed]
    reference_gy: Mapping[int, np.ndarray]  # one fraction of each group, on the medium's grid
    target_gy: Mapping[int, float]  # the engine's mean dose to all targets, in one fraction of each group
    notable: Box  # around the targets and all dose to speak of

    def to_bytes(self) -> bytes:
        medium, boluses = self.patient.medium, self.patient.boluses
        plan_facts, plan_arrays = plan_parts(self.plan)
        lattices = {f"inside_{n}": each.lattice for n, each in enumerate(self.structures)}
        lattices |= {f"peak_{n}": each.peak for n, each in enumerate(self.structures) if each.peak}
        facts = {
            "plan": plan_facts,
            "grid": asdict(medium.grid),
            "position": self.patient.position,
            "boluses": {number: _ends(each.box) for number, each in boluses.items()},
            "models": {number: each.model_dump(mode="json") for number, each in self.beams.models.items()},
            "lattices": {key: asdict(each.grid) for key, each in lattices.items()},
            "target_gy": self.target_gy,
            "notable": _ends(self.notable),
        }
        arrays: dict[str, Any] = {
            "version": PREPARED_VERSION,
            "facts": json.dumps(facts).encode(),
            "basis": self.basis.model_dump_json().encode(),
            "density": medium.density.astype(np.float16),
            "body": np.packbits(medium.body),
            **{f"bolus_{number}": each.density for number, each in boluses.items()},
            **{f"reference_{group}": each.astype(np.float16) for group, each in self.reference_gy.items()},
            **{key: np.packbits(each.inside) for key, each in lattices.items()},
            **plan_arrays,
            **{f"picks_{n}": each.picks for n, each in enumerate(self.structures)},
        }
        np.savez_compressed(data := io.BytesIO(), **arrays)
        return data.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Prepared":
        """Read what ``to_bytes`` wrote. It is not for files from outside."""
        arrays = np.load(io.BytesIO(data))
        if arrays["version"] > PREPARED_VERSION:
            raise InputError("the prepared patient needs a later release of the platform")
        facts, basis = (
            json.loads(arrays["facts"].item()),
            CourseBasis.model_validate_json(arrays["basis"].item()),
        )

        def mask(key: str, grid: Grid) -> np.ndarray:
            return np.unpackbits(arrays[key], count=np.prod(grid.shape)).view(bool).reshape(grid.shape)

        grid, grids = _grid(facts["grid"]), {key: _grid(each) for key, each in facts["lattices"].items()}
        lattices = {key: Lattice(own, mask(key, own)) for key, own in grids.items()}
        medium = Medium(grid, arrays["density"].astype(np.float32), mask("body", grid))
        boluses = {int(n): Bolus(_box(ends), arrays[f"bolus_{n}"]) for n, ends in facts["boluses"].items()}
        models = {int(number): BeamModel.model_validate(each) for number, each in facts["models"].items()}
        return cls(
            basis,
            plan_from_parts(facts["plan"], arrays),
            Patient(medium, facts["position"], boluses),
            BeamChoice(models, basis.is_commissioned),
            [
                Followed(
                    each.name,
                    each.role == "target",
                    lattices[f"inside_{n}"],
                    arrays[f"picks_{n}"],
                    lattices.get(f"peak_{n}"),
                )
                for n, each in enumerate(basis.structures)
            ],
            {group: arrays[f"reference_{group}"].astype(np.float32) for group in basis.fractions},
            {int(group): gy for group, gy in facts["target_gy"].items()},
            _box(facts["notable"]),
        )


def _ends(box: Box) -> list[tuple[int, int]]:
    return [(part.start, part.stop) for part in box]


def _box(ends: list[list[int]]) -> Box:
    return tuple(slice(*pair) for pair in ends)


def _grid(facts: dict[str, Any]) -> Grid:
    return Grid(tuple(facts["shape"]), vector(facts["spacing_mm"]), vector(facts["origin_mm"]))


def prepare(course: Recalculation) -> Prepared:
    """Choose the sample points, and share the reference dose out among the fraction groups."""
    grid, targets = course.grid, course.targets.values()
    # Where the engine has no dose to go by, the groups share alike.
    weights = {group: dose_gy + 1e-6 for group, dose_gy in course.fraction_gy.items()}
    per_weight = course.reference_gy / sum(
        weights[group] * count for group, count in course.fractions.items()
    )
    # Rounded now as they will be stored, so that a stored patient gives the very same figures.
    reference_gy = {
        group: (per_weight * each).astype(np.float16).astype(np.float32) for group, each in weights.items()
    }
    chosen, notes = _chosen(course)
    per_organ = MAX_SAMPLES / sum(_TARGET_WEIGHT if each.is_treated else 1 for each in chosen)
    followed, sampled = [], []
    for structure, lattice in chosen.items():
        name, is_target, doses_gy = (
            structure.name,
            structure.is_treated,
            lattice.values(course.reference_gy, grid),
        )
        count = min(int(per_organ * (_TARGET_WEIGHT if is_target else 1)), _MOST_SAMPLES[is_target])
        picks, volumes_cc = _strata(doses_gy, lattice.point_cc, max(count, 3), is_target)
        peak = None if is_target else _peak(structure, lattice, doses_gy, grid)
        followed.append(Followed(name, is_target, lattice, picks, peak))
        planned_gy, recalculated_gy = (
            {group: _listed(lattice.values(each, grid)[picks]) for group, each in by_group.items()}
            for by_group in (reference_gy, course.fraction_gy)
        )
        sampled.append(
            SampledStructure(
                name=name,
                role=structure.role,
                volumes_cc=_listed(volumes_cc),
                planned_gy=planned_gy,
                recalculated_gy=recalculated_gy,
            )
        )
    target_gy = {group: mean_of(targets, each, grid) for group, each in course.fraction_gy.items()}
    # The hottest point is in each phase's own target, so it tells a boost's share better than the targets' mean.
    peaks_gy = {group: float(each.max()) for group, each in course.fraction_gy.items()}
    per_peak = course.prescription_gy / sum(
        peaks_gy[group] * count for group, count in course.fractions.items()
    )
    basis = CourseBasis(
        key="",
        fractions=dict(course.fractions),
        prescription_gy={group: max(per_peak * peak_gy, 1e-6) for group, peak_gy in peaks_gy.items()},
        structures=tuple(sampled),
        reference="planned" if course.planned else "recalculated",
        in_water=not course.anatomy,
        is_commissioned=course.beams.is_commissioned,
        notes=(*course.notes, *notes),
    )
    basis = basis.model_copy(
        update={"key": hashlib.sha256(basis.model_dump_json().encode()).hexdigest()[:16]}
    )
    notable = course.dose.gy >= _NOTABLE * course.dose.gy.max()
    notable[box_of(targets, grid)] = True
    box = grown(bounding_box(notable), 10, grid)
    return Prepared(
        basis, anonymous(course.plan), course.patient, course.beams, followed, reference_gy, target_gy, box
    )


def _chosen(course: Recalculation) -> tuple[dict[Structure, Lattice], list[str]]:
    """The treated targets, and then the organs and the body. Of too many, the hottest are kept."""
    others = {
        each: lattice
        for each in course.structures
        if each.role in ("organ", "body") and (lattice := each.lattice(course.grid))
    }
    hottest = sorted(others, key=lambda each: -others[each].values(course.reference_gy, course.grid).max())
    left_out = hottest[max(MAX_STRUCTURES - len(course.targets), 1) :]
    note = f"The delivered dose of the coolest organs is not followed: {', '.join(each.name for each in left_out)}."
    kept = {each: lattice for each, lattice in others.items() if each not in left_out}
    return course.targets | kept, [note] * bool(left_out)


def _peak(structure: Structure, lattice: Lattice, doses_gy: np.ndarray, grid: Grid) -> Lattice | None:
    if lattice.grid.spacing_mm != grid.spacing_mm or not structure.region.contours:
        return None
    hot = np.zeros_like(lattice.inside)
    hot[lattice.inside] = doses_gy >= _PEAK_SHARE * doses_gy.max()
    around = grid.crop(grown(grid.covering(lattice.grid.crop(bounding_box(hot))), grid.spacing_mm[0], grid))
    peak = structure.lattice_in(around, _PEAK_PARTS)
    return peak if peak and peak.point_cc < lattice.point_cc else None


def _strata(
    doses_gy: np.ndarray, point_cc: float, count: int, is_target: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The middle point and the volume of each band of dose. Bands are narrow at a target's D95 and an organ's peak."""
    points = len(doses_gy)
    if is_target:
        edges = np.interp(np.linspace(0, 1, count + 1), (0, 0.5, 1), (0, 0.8 * points, points))
    else:
        first = min(max(NEAR_MAXIMUM_CC / 4 / point_cc, 1), points)
        steps = np.r_[0, np.geomspace(first, points, count - count // 3), np.linspace(0, points, count // 3)]
        edges = np.sort(steps)
    ranks = np.unique(np.rint(edges).astype(int))
    return np.argsort(-doses_gy)[(ranks[:-1] + ranks[1:]) // 2].astype(np.int32), np.diff(ranks) * point_cc


def _listed(values: np.ndarray) -> tuple[float, ...]:
    return tuple(float(f"{value:.5g}") for value in values.tolist())
