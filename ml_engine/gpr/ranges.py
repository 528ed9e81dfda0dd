"""What a model was trained on, and so what it may assess. Light enough for the web process to import."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any

from ml_engine.delivery.complexity import COMPLEXITY_METRICS
from ml_engine.delivery.technique import TECHNIQUES
from ml_engine.gpr.examples import Example, ExampleField, planned_fields
from ml_engine.gpr.figures import FIGURES

MIN_PLANS = 10  # of one machine, technique and energy

# Each is checked on the sides where a field gets harder to deliver or to model. The margins keep the next
# ordinary plan, which now and then sets a record, from being turned away.
_FLOORS = ("mu", "mcs", "mean_area_mm2", "union_area_mm2", "mean_gap_mm")
_CEILINGS = {
    "mu": 0.0,
    "union_area_mm2": 0.0,
    "small_aperture_10mm": 0.02,
    "edge_per_mm": 0.0,
    "off_axis_mm": 2.0,
    "leaf_travel_mm": 2.0,
}
_MARGIN = 1.15


def technique_name(key: str) -> str:
    return next((name for known, name in TECHNIQUES.items() if known == key), key)


@dataclass(frozen=True)
class TrainingRanges:
    groups: list[dict[str, Any]]  # machine, technique, energy and their numbers of plans and failures
    floors: Mapping[str, Mapping[str, float]]  # by technique, then metric
    ceilings: Mapping[str, Mapping[str, float]]
    figures: Mapping[str, Sequence[float]] = field(default_factory=dict)  # low and high, of those it uses

    @classmethod
    def of(
        cls, examples: Sequence[Example], failed_plans: Set[str] = frozenset(), figures: Iterable[str] = ()
    ) -> "TrainingRanges":
        plans: dict[tuple[str, str, str], set[str]] = defaultdict(set)
        seen: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for example in examples:
            for one in example.planned:
                plans[one.machine, one.technique, one.energy].add(example.plan)
                for key, value in one.metrics.items():
                    if value is not None:
                        seen[one.technique][key].append(value)
        return cls(
            [
                {
                    "machine": machine,
                    "technique": technique,
                    "energy": energy,
                    "plans": len(found),
                    "failures": len(found & failed_plans),
                }
                for (machine, technique, energy), found in sorted(plans.items())
            ],
            {
                technique: {key: min(values[key]) / _MARGIN for key in _FLOORS if key in values}
                for technique, values in seen.items()
            },
            {
                technique: {
                    key: max(values[key]) * _MARGIN + slack
                    for key, slack in _CEILINGS.items()
                    if key in values
                }
                for technique, values in seen.items()
            },
            {key: _span([one.figures.get(key) for one in planned_fields(examples)]) for key in figures},
        )

    @property
    def known_groups(self) -> list[dict[str, Any]]:
        """The groups that have enough plans, and a known machine and energy."""
        return [one for one in self.groups if one["plans"] >= MIN_PLANS and one["machine"] and one["energy"]]

    def outside(self, field: ExampleField) -> str:
        """Why the model must abstain on this field, or "" if it need not."""
        wanted = (field.machine, field.technique, field.energy)
        if wanted not in [(one["machine"], one["technique"], one["energy"]) for one in self.known_groups]:
            kind = f"{technique_name(field.technique)}, {field.energy or 'energy unknown'}"
            return f"it was trained on fewer than {MIN_PLANS} plans of this kind ({kind}) on this machine"
        for side, sign, limits in (("under", 1, self.floors), ("over", -1, self.ceilings)):
            for key, limit in limits[field.technique].items():
                if (value := field.metrics.get(key)) is None:
                    return f"“{COMPLEXITY_METRICS[key]}” is unknown"
                if not sign * value >= sign * limit:
                    return f"“{COMPLEXITY_METRICS[key]}” is {value:.4g}, {side} the {limit:.4g} that it was trained to"
        for key, (low, high) in self.figures.items():
            if (value := field.figures.get(key)) is None:
                return f"it needs “{FIGURES[key]}”, which no dose check of the plan has given yet"
            if not low <= value <= high:
                return f"“{FIGURES[key]}” is {value:.4g}, outside the {low:.4g} to {high:.4g} that it was trained to"
        return ""


def _span(values: Sequence[float | None]) -> list[float]:
    known = [value for value in values if value is not None]
    margin = (_MARGIN - 1) * (max(known) - min(known))
    return [min(known) - margin, max(known) + margin]
