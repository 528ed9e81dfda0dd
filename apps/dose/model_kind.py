"""Dose models, as the registry sees them."""

from functools import cached_property
from typing import Any

from apps.core import charts
from apps.dose import selectors
from apps.dose.models import Comparison
from apps.registry.kinds import Facts, ModelKind, PatientLink, RunOptions, Table
from apps.registry.models import ModelStatus, ModelVersion, Task
from ml_engine.voltron.presets import PART_LABELS

PARTS = {"base": "The model it started from", **PART_LABELS, "ensemble": "This model"}


class FineTuningOptions(RunOptions):
    name: str
    base: int  # a ModelVersion's id
    examples: list[int]  # each Comparison names a case, its goals, beams and planned dose
    steps: int | None  # none: the recipe's usual number
    simulated: bool

    def facts(self) -> Facts:
        return [
            ("Name", self.name),
            ("Starts", f"From {ModelVersion.objects.defer('card').get(pk=self.base)}"),
            (
                "Learns from",
                f"{len(self.examples)} plans" + (f", in {self.steps:,} steps" if self.steps else ""),
            ),
        ]


def _link(comparison: Comparison) -> PatientLink:
    anonymous = f"Case {comparison.reference.case_id}, dose {comparison.reference_id}"
    return PatientLink(comparison.plan_text, comparison.get_absolute_url(), anonymous)


def _figures(score: dict[str, float], *keys: str) -> list[str]:
    return [f"{score[key]:.{2 if key.endswith('_gy') else 1}f}" for key in keys]


class DoseKind(ModelKind, task=Task.DOSE):
    options = FineTuningOptions
    title = "a dose model"
    template = "dose/losses.html"
    signing_allows = (
        "Cases of the sites that you name will use it, and others will not. Its doses remain predictions, and "
        "are never for treatment."
    )

    def retiring_means(self) -> str:
        stopped = "Cases that use it can try no more geometries until they are given another model."
        if self.version == selectors.default_version():
            return f"It is the general model, which a case gets if its site has none. {stopped}"
        return stopped

    def uses_by_status(self) -> dict[str, str]:
        site = selectors.model_site(self.version)
        if self.version != selectors.default_version(template=site):
            unsigned = "It predicts only for cases where someone chooses it."
        elif site:
            unsigned = (
                f"It predicts, uncommissioned, for cases with the {site} template and no commissioned model."
            )
        else:
            unsigned = "It predicts, uncommissioned, for cases whose site has no commissioned model."
        return {
            ModelStatus.TRAINED: unsigned,
            ModelStatus.SHADOW: unsigned,
            ModelStatus.COMMISSIONED: f"It predicts for cases of these sites: {self.version.scope}.",
        }

    def choices(self) -> dict[str, dict[Any, str] | None]:
        return {"sites": None}

    @cached_property
    def comparisons(self) -> list[Comparison]:
        """This model's latest comparison with each planned dose, of patients that it has not learned from."""
        seen = set(self.version.card.data.get("trained_on", []))
        latest = {
            each.reference_id: each
            for each in selectors.own_comparisons()
            if each.prediction.setup.version_id == self.version.pk
            and each.prediction.setup.confirmed_at
            and each.reference.case.person not in seen
        }
        return list(latest.values())

    @property
    def _is_held_out_here(self) -> bool:
        """Whether it was fine-tuned here, and checked on patients kept out of that."""
        return not self.version.shipped and "held_out" in self.version.card.metrics

    def obstacles(self) -> list[str]:
        if self.comparisons or self._is_held_out_here:
            return []
        return [
            "Commissioning needs this model's prediction of at least one plan whose planned dose is stored. "
            "Upload a case with its RT Plan and RT Dose, and confirm its goals with this model."
        ]

    def cautions(self) -> list[str]:
        if self.version.card.metrics.get("improved") is False:
            return [
                "On the held-out patients it errs no less than its starting model, or than the physics alone."
            ]
        return []

    def changing_evidence(self) -> dict[str, list[int]]:
        return {"comparisons": [each.pk for each in self.comparisons]}

    def facts(self) -> Facts:
        if not (data := self.version.card.data).get("plans"):
            return []
        return [
            ("Started from", data.get("base") or "Scratch"),
            ("Training plans", data["plans"]),
            ("Patients held out", len(data.get("held_out", []))),
        ]

    def tables(self) -> list[Table]:
        metrics, found = self.version.card.metrics, []
        if held_out := metrics.get("held_out"):
            keys = ("gamma_percent", "gamma_voxels_percent", "mae_gy", "body_mae_gy")
            found.append(
                Table(
                    "On the patients held out of its training",
                    [
                        "Model",
                        "Gamma passing (%)",
                        "On voxel centres only",
                        "MAE (Gy)",
                        "In the whole patient",
                    ],
                    [
                        [label, *_figures(held_out[part], *keys)]
                        for part, label in PARTS.items()
                        if part in held_out
                    ],
                    "Means over plans. Gamma is 3%/3 mm and global; it and the first mean absolute error (MAE) "
                    "count voxels above 10% of the planned maximum.",
                )
            )
        if self._is_held_out_here:
            found.append(self._held_out_plans(metrics.get("plans", [])))
        return [
            *found,
            Table(
                "On this clinic's cases that it has not learned from",
                ["Plan", "Criteria", "Gamma passing (%)", "MAE (Gy)", "Predicted less planned (Gy)"],
                [
                    [_link(each), each.criteria, *_figures(vars(each), "pass_rate", "mae_gy", "bias_gy")]
                    for each in self.comparisons
                ],
            ),
        ]

    def _held_out_plans(self, plans: list[dict[str, Any]]) -> Table:
        scores = {int(plan["key"]): plan for plan in plans if plan["key"].isdecimal()}
        rows = Comparison.objects.select_related("reference__case__structure_set__patient")
        return Table(
            "Before and after fine-tuning",
            ["Held-out plan", "Gamma before (%)", "MAE before (Gy)", "Gamma after (%)", "MAE after (Gy)"],
            [
                [
                    _link(each),
                    *_figures(scores[each.pk]["base"], "gamma_percent", "mae_gy"),
                    *_figures(scores[each.pk]["ensemble"], "gamma_percent", "mae_gy"),
                ]
                for each in rows.filter(pk__in=scores)
            ],
        )

    @property
    def losses(self) -> charts.Figure | None:
        traces = [
            {"y": curve, "name": PART_LABELS.get(name), "mode": "lines"}
            for name, curve in self.version.card.metrics.get("losses", {}).items()
        ]
        return charts.figure(traces, "Stretch of training", "Training loss", height=260) if traces else None
