"""A dose model in memory, and its bundle. One without networks never loads torch."""

from dataclasses import asdict, dataclass, replace
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from ml_engine.bundles import Bundle, Card
from ml_engine.errors import InputError
from ml_engine.voltron.lattice_plan import PencilBeam
from ml_engine.voltron.presets import Preset
from ml_engine.voltron.shipped import folder_for

if TYPE_CHECKING:
    from ml_engine.voltron.networks import Voltron

DOSE_MODEL_USE = (
    "Compares arrangements of photon beams and arcs before planning. "
    "Its dose is a prediction of what a planner might reach: it is not deliverable and not for treatment."
)
SCALE = ":scale"  # ends the name of the tensor that turns another's whole numbers back into weights


@dataclass(frozen=True, eq=False)
class DoseModel:
    card: Card
    networks: "Voltron | None" = None  # none: the physics alone
    pencil_beam: PencilBeam | None = None  # the physics of a model that was trained up to release 0.3.0

    @classmethod
    def untrained(cls, name: str, preset: Preset) -> "DoseModel":
        from ml_engine.voltron.networks import Voltron

        card = Card("dose", name, DOSE_MODEL_USE, simulated=True, config={"preset": asdict(preset)})
        return cls(card, Voltron.untrained(preset))

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> "DoseModel":
        card, tensors = bundle.card, bundle.tensors
        if card.task != "dose":
            raise InputError(f"this is a {card.task} model, not a dose model")
        if not all(np.isfinite(values).all() for values in tensors.values()):
            raise InputError("the dose model's weights hold values that are not numbers")
        try:
            if not card.config and not tensors:
                return cls(card)
            preset = Preset(**card.config["preset"])
            model = cls.untrained(card.name, preset)
            # Up to 0.3.0 a fitted pencil beam alone was a model too, and its untrained networks change nothing.
            if model.networks and (tensors or not preset.slots):
                weights = {
                    key: x * tensors[key + SCALE] if x.dtype == np.int8 else x
                    for key, x in tensors.items()
                    if SCALE not in key
                }
                model.networks.take(weights)
            beam = PencilBeam(**card.config["beam"]) if preset.slots and preset.residual else None
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise InputError("the dose model's card does not describe its weights") from error
        return replace(model, card=card, pencil_beam=beam)

    def to_bundle(self) -> Bundle:
        """The default's large kernels are kept as bytes, with a scale for each output, and the rest as halves."""
        tensors: dict[str, np.ndarray] = {}
        for key, weights in self.networks.weights().items() if self.networks else ():
            if self.networks and not self.networks.preset.slots and weights.shape[2:] == (3, 3, 3):
                scale = abs(weights).max(axis=(1, 2, 3, 4), keepdims=True).clip(1e-12) / np.float32(127)
                tensors |= {key: np.rint(weights / scale).astype(np.int8), key + SCALE: scale}
            else:
                tensors[key] = weights.astype(np.float16)
        return Bundle(self.card, tensors)


@cache
def shipped_model(site: str = "") -> DoseModel:
    return DoseModel.from_bundle(Bundle.load(folder_for(site)))
