"""Passing rates from a stored model."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from ml_engine.bundles import SHIPPED, Bundle
from ml_engine.criteria import Criteria
from ml_engine.device import best_device
from ml_engine.errors import InputError
from ml_engine.gpr import cropping
from ml_engine.gpr.boosting import BoostedTrees
from ml_engine.gpr.examples import FieldMetrics
from ml_engine.gpr.inputs import FieldInput
from ml_engine.gpr.labels import LabelScale
from ml_engine.gpr.network import FieldTensors, PassRateNet

STARTER = SHIPPED / "gpr-starter"


def starter() -> Bundle:
    """The shipped model. It has seen only simulated measurements, so it may flag but never clear."""
    return Bundle.load(STARTER)


class Predictor:
    """Scores fields in batches, on CUDA when present. Build one for a model and keep it."""

    def __init__(self, bundle: Bundle, device: torch.device | None = None) -> None:
        if bundle.card.task != "gpr":
            raise InputError(f"this is a {bundle.card.task} model, not a passing-rate model")
        self.card = bundle.card
        self.device = device or best_device()
        try:
            config = bundle.card.config
            self.labels: list[str] = config["labels"]
            self.method: str = config["method"]
            if self.method in ("network", "blend"):
                network, self._scale = stored_network(bundle)
                self._network = network.fuse().to(self.device)
            if self.method in ("boosting", "blend"):
                self._trees = [
                    BoostedTrees(bundle.texts[trees_file(index)]) for index in range(len(self.labels))
                ]
        except (KeyError, TypeError, RuntimeError) as error:
            raise InputError("the model's weights do not match its card") from error

    def predict(
        self, inputs: Sequence[FieldInput], metrics: Sequence[FieldMetrics] | None = None
    ) -> list[dict[str, float]]:
        """Percent passing by criteria label. A clinic's model may also need each field's metrics."""
        return [dict(zip(self.labels, row, strict=True)) for row in self.rates(inputs, metrics).tolist()]

    def rates(
        self, inputs: Sequence[FieldInput], metrics: Sequence[FieldMetrics] | None = None
    ) -> np.ndarray:
        """Percent passing as an array, with a row for each field and a column for each of ``labels``."""
        if not inputs:
            return np.empty((0, len(self.labels)))
        parts = []
        if self.method == "median":
            parts.append(np.tile(self.card.config["medians"], (len(inputs), 1)))
        if self.method in ("network", "blend"):
            parts.append(network_rates(self._network, self._scale, inputs))
        if self.method in ("boosting", "blend"):
            if metrics is None:
                raise InputError("this model needs each field's complexity metrics")
            table = metric_table(metrics, self.card.config["features"], self.card.config.get("figures", {}))
            parts.append(np.column_stack([trees.predict(table) for trees in self._trees]))
        rates = np.mean(parts, axis=0)
        if not np.isfinite(rates).all():
            raise InputError("the model gave a value that is not a number, so its weights are damaged")
        return ordered(rates, self.labels)


def trees_file(output: int) -> str:
    """The name, within a bundle, of the boosted trees for one output."""
    return f"boosted-{output}.txt"


def network_tensors(network: PassRateNet, scale: LabelScale) -> dict[str, np.ndarray]:
    return {**network.arrays(), "scale.rates": scale.rates, "scale.values": scale.values}


def stored_network(bundle: Bundle) -> tuple[PassRateNet, LabelScale]:
    config, tensors = bundle.card.config, bundle.tensors
    network = PassRateNet(config["width"], len(config["labels"]), config["use_mu"]).load_arrays(tensors)
    return network, LabelScale(tensors["scale.rates"], tensors["scale.values"])


def metric_table(
    metrics: Sequence[FieldMetrics], features: Sequence[str], usual: Mapping[str, float]
) -> np.ndarray:
    """A row for each field, with 0 for a flag that is not set. An unknown metric is its ``usual`` value, or NaN.

    Trees that never met NaN read it as 0, which for a dose check's passing rate is the worst there is.
    """
    rows = [[row.get(key, 0 if "=" in key else None) for key in features] for row in metrics]
    table = np.array(rows, float)
    return np.where(np.isnan(table), [usual.get(key, np.nan) for key in features], table)


@torch.inference_mode()
def network_rates(network: PassRateNet, scale: LabelScale, inputs: Sequence[FieldInput]) -> np.ndarray:
    device = network.out.weight.device
    is_gpu = device.type == "cuda"
    size = 64 if is_gpu else 8  # a CPU is quickest while a batch's activations fit its cache
    values = []
    for start in range(0, len(inputs), size):
        fields = FieldTensors.of(inputs[start : start + size], device)
        values.append(
            network(fields.images(), fields.log_mu) if is_gpu else cropping.outputs(network, fields)
        )
    return scale.decode(torch.cat(values).cpu().numpy())


def ordered(rates: np.ndarray, labels: Sequence[str]) -> np.ndarray:
    """Cap each rate at those of looser criteria, since stricter criteria never pass more points."""
    criteria = [Criteria.from_label(label) for label in labels]
    looser = np.array(
        [
            [b.dose_percent >= a.dose_percent and b.distance_mm >= a.distance_mm for b in criteria]
            for a in criteria
        ]
    )
    return np.column_stack([rates[:, row].min(axis=1) for row in looser])
