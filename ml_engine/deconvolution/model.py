"""A trained network with the chamber that it corrects. Applying it needs only NumPy."""

import re
from dataclasses import dataclass
from functools import cache

import numpy as np

from ml_engine.bundles import SHIPPED, Bundle
from ml_engine.deconvolution.inputs import Design, windows
from ml_engine.errors import InputError
from ml_engine.profiles.detectors import CATALOGUE, DetectorSpec
from ml_engine.profiles.metrics import Curve
from ml_engine.profiles.response import Response

TASK = "deconvolution"
SHIPPED_CHAMBERS = ("SNC 125c", "PTW 31021", "PTW 31022", "IBA CC13", "IBA CC04", "PTW 31010")


@dataclass(frozen=True)
class ScanRanges:
    """The range of scans that a model was trained on, and so may correct."""

    width_mm: tuple[float, float]  # as the chamber measures it
    field_mm: tuple[float, float]
    depth_mm: tuple[float, float]
    energy: tuple[float, float]
    max_step_mm: float  # within the penumbra, in training; see predict.max_step_mm
    min_penumbra_mm: float  # as the chamber measures it


@dataclass(frozen=True)
class Model:
    bundle: Bundle
    detector: str
    design: Design
    response: Response
    ranges: ScanRanges

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> "Model":
        card = bundle.card
        if card.task != TASK:
            raise InputError(f"this is a {card.task} model, not one that deconvolves scans")
        try:
            design, response = Design(**card.config["design"]), Response(**card.config["response"])
            model = cls(
                bundle, str(card.config["detector"]), design, response, ScanRanges(**card.input_ranges)
            )
            if not (design.inputs < 100 and 0 < design.smoothing_mm < 5 and 0 < response.sigma_mm < 10):
                raise ValueError("impossible dimensions")
            if not np.isfinite(model.apply(np.ones_like, 1.0, np.zeros(1))).all():
                raise ValueError("weights that are not numbers")
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"the model's card and weights do not fit together: {error}") from error
        return model

    @property
    def label(self) -> str:
        card = self.bundle.card
        return f"{card.name}, trained on simulated scans" if card.simulated else card.name

    def apply(self, smoothed: Curve, peak: float, at_mm: np.ndarray) -> np.ndarray:
        """The forward pass of ``WindowNetwork``, without the seconds that importing torch takes."""
        found, weights = windows(smoothed, peak, at_mm, self.design), self.bundle.tensors
        sums = (
            found.views.reshape(-1, self.design.inputs) @ weights["hidden.weight"].T + weights["hidden.bias"]
        )
        outputs = np.tanh(sums) @ weights["output.weight"][0] + weights["output.bias"][0]
        return found.base + found.scale * outputs.reshape(len(at_mm), -1).mean(axis=1)


def folder_name(detector: str) -> str:
    return f"{TASK}-{re.sub(r'[^a-z0-9]+', '-', detector.lower()).strip('-')}"


@cache
def shipped_model(detector: DetectorSpec) -> Model | None:
    """The model that comes with the platform for a chamber with exactly these dimensions."""
    for known in CATALOGUE:
        same = (known.name, known.diameter_mm, known.blur_mm) == (
            detector.name,
            detector.diameter_mm,
            detector.blur_mm,
        )
        if same and known.name in SHIPPED_CHAMBERS:
            return Model.from_bundle(Bundle.load(SHIPPED / folder_name(known.name)))
    return None
