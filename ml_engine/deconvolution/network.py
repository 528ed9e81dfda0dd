"""The three-layer network, and Levenberg-Marquardt to train it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from ml_engine.deconvolution.inputs import Design
from ml_engine.progress import Progress, silent


class WindowNetwork(nn.Module):
    """A window of readings, one tanh layer and one output, averaged over the views of each window."""

    def __init__(self, design: Design, generator: torch.Generator | None = None) -> None:
        super().__init__()
        self.hidden = nn.Linear(design.inputs, design.hidden)
        self.output = nn.Linear(design.hidden, 1)
        for layer, spread in ((self.hidden, 0.5), (self.output, 0.05)):
            for parameter in layer.parameters():
                nn.init.normal_(parameter, std=spread, generator=generator)

    def forward(self, views: Tensor) -> Tensor:
        return self.output(torch.tanh(self.hidden(views)).mean(dim=1))[:, 0]

    def jacobian(self, views: Tensor) -> Tensor:
        """Each output's derivative by each parameter, in the order of ``parameters()``."""
        activity = torch.tanh(self.hidden(views))
        by_sum = (1 - activity**2) * self.output.weight / views.shape[1]
        by_weight = torch.bmm(by_sum.transpose(1, 2), views).flatten(1)
        return torch.cat(
            [by_weight, by_sum.sum(dim=1), activity.mean(dim=1), views.new_ones(len(views), 1)], 1
        )

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: value.float().numpy() for name, value in self.state_dict().items()}


@dataclass(frozen=True)
class TrainingWindows:
    views: np.ndarray
    target: np.ndarray
    weight: np.ndarray  # turns an error in the output into a share of the profile's maximum

    @classmethod
    def join(cls, parts: Sequence["TrainingWindows"]) -> "TrainingWindows":
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in cls.__annotations__))


@torch.no_grad()
def fit(
    network: WindowNetwork,
    examples: TrainingWindows,
    steps: int,
    decay: float = 1e-9,
    progress: Progress = silent,
) -> float:
    """Minimise the weighted mean square error plus ``decay`` times the squared parameters. Returns the RMS."""
    views, target, weight = (
        torch.as_tensor(array, dtype=torch.float32)
        for array in (examples.views, examples.target, examples.weight)
    )
    weight = weight / len(weight) ** 0.5

    def evaluate(vector: Tensor) -> tuple[Tensor, float]:
        vector_to_parameters(vector.float(), network.parameters())
        error = weight * (network(views) - target)
        return error, float(error.double().square().sum() + decay * vector.square().sum())

    vector = parameters_to_vector(network.parameters()).double()
    identity, damping = torch.eye(len(vector), dtype=torch.float64), 1e-3
    error, loss = evaluate(vector)
    for step in range(steps):
        progress(step / steps, "training")
        curvature, gradient = decay * identity, decay * vector
        for rows in torch.arange(len(views)).split(4096):  # small enough to stay in the cache
            jacobian = network.jacobian(views[rows]).mul_(weight[rows, None])
            curvature, gradient = curvature + jacobian.T @ jacobian, gradient + error[rows] @ jacobian
        while damping < 1e3:
            trial = vector - torch.linalg.solve(curvature + damping * identity, gradient)
            trial_error, trial_loss = evaluate(trial)
            if trial_loss < loss:
                vector, error, loss, damping = trial, trial_error, trial_loss, max(damping / 5, 1e-12)
                break
            damping *= 3
        else:
            break
    return float(evaluate(vector)[0].square().sum().sqrt())
