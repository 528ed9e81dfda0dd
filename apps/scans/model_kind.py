"""Deconvolution models, as the registry sees them."""

from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from typing import Any

from django.utils import timezone

from apps.machines.models import Machine
from apps.registry.kinds import Facts, ModelKind, RunOptions, Table
from apps.registry.models import ModelStatus, ModelVersion, Task
from apps.scans import selectors
from apps.scans.models import Detector, Scan
from apps.scans.rereading import changes

_METHODS = {"measured": "As measured", "network": "This model", "simulated model": "The simulated model"}


def _range_text(ends: Sequence[float], unit: str) -> str:
    low, high = ends
    return f"{low:g} {unit}" if low == high else f"{low:g} to {high:g} {unit}"


class DeconvolutionOptions(RunOptions):
    detector: str
    pairs: list[tuple[int, int]]  # the ids of a chamber's scan and of its reference

    def facts(self) -> Facts:
        return [("Chamber", self.detector), ("Learns from", f"{len(self.pairs)} pairs")]


class DeconvolutionKind(ModelKind, task=Task.DECONVOLUTION):
    options = DeconvolutionOptions
    title = "a deconvolution model"
    signing_allows = (
        "New scans of the chosen machines will use this model within its ranges, and the simulated one outside "
        "them. Earlier sets change only with “Correct again”."
    )

    def retiring_means(self) -> str:
        return (
            "It corrects no more scans, and the curves that it made stay as they are. If this is a chamber's "
            "only simulated model, scans that no commissioned model covers are left as measured."
        )

    @property
    def chamber(self) -> str:
        return self.version.card.config["detector"]

    def uses_by_status(self) -> dict[str, str]:
        if not selectors.is_from_pairs(self.version):
            unsigned = "It corrects this chamber's scans wherever no commissioned or newer model does."
            return {ModelStatus.TRAINED: unsigned, ModelStatus.SHADOW: unsigned}
        return {
            ModelStatus.COMMISSIONED: f"It corrects this chamber's scans of: {self.version.scope}.",
            ModelStatus.SUSPENDED: "Sets that it corrected can be neither accepted nor exported until they are "
            "corrected again.",
        }

    def choices(self) -> dict[str, dict[Any, str] | None]:
        return {"machines": dict(Machine.objects.values_list("pk", "name"))}

    def competes_with(self, other: ModelVersion) -> bool:
        return other.card.config["detector"].lower() == self.chamber.lower()

    def obstacles(self) -> list[str]:
        from ml_engine.deconvolution.evaluate import fields_made_worse

        if not selectors.is_from_pairs(self.version):
            return [
                "This model has not been validated on your pairs, so it is used as simulated and not commissioned."
            ]
        if worse_mm := fields_made_worse(self.version.card.metrics["fields"]):
            sizes = ", ".join(f"{size_mm:g}" for size_mm in worse_mm)
            return [f"It left the penumbra worse than measured at {sizes} mm, so it cannot be commissioned."]
        return []

    def _resized(self, since: datetime | None) -> list[str]:
        return [
            f"The {self.chamber}'s kind or dimensions were changed on {timezone.localdate(one.resized_at)}, after "
            "this model was trained. Train a new one, unless its pairs were measured with this same chamber."
            for one in Detector.objects.filter(name__iexact=self.chamber, resized_at__gt=since)
        ]

    @cached_property
    def _changed_scans(self) -> list[int]:
        """The ids of scans that it learned from and that have since been withdrawn or described differently."""
        ids = {pk for run in self.version.runs.all() for pair in run.options.pairs for pk in pair}
        learned = Scan.objects.filter(pk__in=ids, current=False)
        current = Scan.objects.filter(file__in=learned.values("file"), current=True)
        successors = {(row.file_id, row.number): row for row in current}
        return sorted(
            row.pk
            for row in learned
            if not (now := successors.get((row.file_id, row.number))) or any(changes(row, now))
        )

    def _relearn(self, seen: Sequence[int] = ()) -> list[str]:
        if not set(self._changed_scans) - set(seen):
            return []
        return [
            f"Of the scans that it learned from, {len(self._changed_scans)} have since been withdrawn or "
            "described differently. Train a new model, unless the change does not bear on its pairs."
        ]

    def doubts(self) -> list[str]:
        seen = self.version.signed_evidence.get("changed_scans", ())
        return self._resized(self.version.signed_at) + self._relearn(seen)

    def cautions(self) -> list[str]:
        if not selectors.is_from_pairs(self.version):
            return []
        return self._resized(self.version.created_at) + self._relearn()

    def changing_evidence(self) -> dict[str, Any]:
        return {"cautions": self.cautions(), "changed_scans": self._changed_scans}

    def facts(self) -> Facts:
        version = self.version
        card = version.card
        config, ranges, data, metrics = card.config, card.input_ranges, card.data, card.metrics
        response, design = config["response"], config["design"]
        found = [
            ("Chamber", config["detector"]),
            ("Field sizes", _range_text(ranges["field_mm"], "mm")),
            ("Depths", _range_text(ranges["depth_mm"], "mm")),
            ("Energies", _range_text(ranges["energy"], "MV")),
            ("Longest step that it was trained on", f"{ranges['max_step_mm']:g} mm"),
            (
                "Network",
                f"{design['inputs']} inputs {design['spacing_mm']:g} mm apart, {design['hidden']} neurons",
            ),
        ]
        if not selectors.is_from_pairs(version):
            return [*found, ("Trained on", f"{data.get('simulated_linacs', 0):,} simulated linacs")]
        return [
            *found,
            ("Trained on", f"{data['pairs']} pairs, against {', '.join(data.get('references', ()))}"),
            (
                "Fitted response",
                f"σ {metrics['response_sigma_mm']:.2f} mm, tails {response['tail_mm']:.2f} mm",
            ),
            ("Left unexplained by it", f"{metrics['response_rms_percent']:.2f}% RMS"),
        ]

    def tables(self) -> list[Table]:
        version = self.version
        metrics, data = version.card.metrics, version.card.data
        if not selectors.is_from_pairs(version):
            errors = [
                [name, metrics.get(f"simulated_penumbra_error{key}_mm")]
                for name, key in (("As measured", "_before"), ("This model", ""))
            ]
            return [Table("On held-out simulated linacs", ["Method", "Mean penumbra error (mm)"], errors)]

        def figures(found: dict[str, float]) -> list[str]:
            return [f"{found['penumbra_error_mm']:.2f}", f"{found['gamma_percent']:.1f}"]

        gamma = "Gamma, 0.5%/0.5 mm global, 5% cut-off (%)"
        methods = sorted(metrics["methods"].items(), key=lambda item: item[1]["penumbra_error_mm"])
        fields = [(f"{field['field_mm']:g}", field["methods"]) for field in metrics["fields"]]
        found = [
            Table(
                "Each pair, corrected by a model that had not seen its field size",
                ["Method", "Mean penumbra error (mm)", gamma],
                [[_METHODS.get(name, name), *figures(scores)] for name, scores in methods],
            ),
            Table(
                "By held-out field size",
                [
                    "Field (mm)",
                    "Pairs",
                    "Error measured (mm)",
                    "Gamma measured (%)",
                    "Error corrected (mm)",
                    "Gamma corrected (%)",
                ],
                [
                    [size, own["network"]["profiles"], *figures(own["measured"]), *figures(own["network"])]
                    for size, own in fields
                ],
            ),
        ]
        if left_out := data.get("left_out"):
            found.append(Table("Pairs left out", ["Pair and cause"], [[one] for one in left_out]))
        return found
