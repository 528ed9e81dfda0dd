"""A dose model in memory, and its bundle."""

from dataclasses import asdict, dataclass, replace
from functools import cache

import numpy as np
import torch
from torch.nn import functional

from ml_engine.bundles import SHIPPED, Bundle, Card
from ml_engine.device import best_device
from ml_engine.errors import InputError
from ml_engine.planning.case import PlanningCase
from ml_engine.progress import Progress, silent
from ml_engine.voltron.beam_model import BeamModel
from ml_engine.voltron.geometry import check_case
from ml_engine.voltron.inputs import Inputs, paper_inputs, plan_inputs
from ml_engine.voltron.networks import SIZE_MULTIPLE, Voltron
from ml_engine.voltron.physics import QuickPlan, quick_plan
from ml_engine.voltron.presets import Preset

SHIPPED_FOLDER = SHIPPED / "dose"
DOSE_MODEL_USE = (
    "Compares coplanar photon beam arrangements of one to nine fixed beams before planning. "
    "Its dose is a prediction of what a planner might reach: it is not deliverable and not for treatment."
)


@dataclass(frozen=True, eq=False)
class DoseModel:
    card: Card
    beam: BeamModel
    networks: Voltron

    @classmethod
    def untrained(cls, name: str, beam: BeamModel, preset: Preset) -> "DoseModel":
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(42)
            networks = _placed(Voltron(preset))
        config = {"beam": asdict(beam), "preset": asdict(preset)}
        return cls(Card("dose", name, DOSE_MODEL_USE, simulated=True, config=config), beam, networks)

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> "DoseModel":
        if bundle.card.task != "dose":
            raise InputError(f"this is a {bundle.card.task} model, not a dose model")
        if not all(np.isfinite(values).all() for values in bundle.tensors.values()):
            raise InputError("the dose model's weights hold values that are not numbers")
        try:
            config = bundle.card.config
            model = cls.untrained(bundle.card.name, BeamModel(**config["beam"]), Preset(**config["preset"]))
            if bundle.tensors:  # a fitted beam alone has none, and the untrained networks change nothing
                model.networks.load_state_dict({key: torch.tensor(x) for key, x in bundle.tensors.items()})
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise InputError("the dose model's card does not describe its weights") from error
        return replace(model, card=bundle.card)

    def to_bundle(self) -> Bundle:
        return Bundle(
            self.card, {key: x.half().cpu().numpy() for key, x in self.networks.state_dict().items()}
        )

    def inputs(
        self, case: PlanningCase, gantry_deg: tuple[float, ...], progress: Progress = silent
    ) -> tuple[Inputs, QuickPlan | None]:
        """The networks' input channels, with the quick plan that they hold if the preset uses one."""
        if not self.networks.preset.residual:
            check_case(case)
            return paper_inputs(case, gantry_deg), None
        plan = quick_plan(case, gantry_deg, self.beam, progress)
        return plan_inputs(case, plan), plan

    @torch.inference_mode()
    def run(self, channels: np.ndarray) -> np.ndarray:
        """Each network's dose as a share of the prescription: (network, z, y, x)."""
        volume = torch.as_tensor(channels, device=best_device()).float()[None]
        if self.networks.preset.residual:
            z, y, x = channels.shape[1:]
            padding = (0, -x % SIZE_MULTIPLE, 0, -y % SIZE_MULTIPLE, 0, -z % SIZE_MULTIPLE)
            doses = self.networks(functional.pad(volume, padding))[..., :z, :y, :x]
        else:
            from monai.inferers.utils import sliding_window_inference

            window = [self.networks.preset.patch] * 3
            doses = sliding_window_inference(
                volume, window, 1, self.networks, overlap=0.5, mode="gaussian", sigma_scale=0.125
            )
        return doses[0].contiguous().cpu().numpy()


def _placed(networks: Voltron) -> Voltron:
    # The networks stay in training mode: they have no dropout or running statistics, and in evaluation mode
    # torch's transformer takes a path whose memory grows with the square of the volume.
    return networks.to(best_device(), memory_format=torch.channels_last_3d)  # type: ignore[call-overload]


@cache
def shipped_model() -> DoseModel:
    return DoseModel.from_bundle(Bundle.load(SHIPPED_FOLDER))
