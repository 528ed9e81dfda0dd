"""What updates the networks' weights: Muon for the default's large kernels, and AdamW for all else."""

from collections.abc import Mapping

import torch
from torch import Tensor

from ml_engine.voltron.networks import Voltron

WEIGHT_DECAY, PAPER_WEIGHT_DECAY = 0.2, 0.01


def _rows(kernel: Tensor) -> Tensor:
    """Muon takes matrices. This one shares the kernel's memory, which has its channels last."""
    return kernel.detach().movedim(1, -1).view(len(kernel), -1)


class Optimisers:
    def __init__(self, networks: Voltron) -> None:
        self.networks, is_paper = networks, networks.preset.slots
        named = dict(networks.named_parameters())
        self.kernels = {name: x for name, x in named.items() if x.shape[2:] == (3, 3, 3) and not is_paper}
        rest = {name: x for name, x in named.items() if name not in self.kernels}
        self.rows = {name: _rows(x) for name, x in self.kernels.items()}
        decay = PAPER_WEIGHT_DECAY if is_paper else WEIGHT_DECAY
        self.parts: list[tuple[torch.optim.Optimizer, Mapping[str, Tensor]]] = [
            (torch.optim.AdamW(rest.values(), weight_decay=decay), rest)
        ]
        if self.rows:
            muon = torch.optim.Muon(self.rows.values(), weight_decay=decay, adjust_lr_fn="match_rms_adamw")
            self.parts.append((muon, self.rows))

    def step(self, learning_rate: float) -> None:
        for name, kernel in self.kernels.items():
            assert kernel.grad is not None
            self.rows[name].grad = _rows(kernel.grad)
        for optimiser, _ in self.parts:
            optimiser.param_groups[0]["lr"] = learning_rate
            optimiser.step()
        self.networks.zero_grad()

    def state(self) -> dict[str, Tensor]:
        return {
            f"{name}/{key}": value
            for optimiser, own in self.parts
            for name, weights in own.items()
            for key, value in optimiser.state.get(weights, {}).items()
        }

    def restore(self, state: Mapping[str, Tensor]) -> None:
        for optimiser, own in self.parts:
            for path, value in state.items():
                name, _, key = path.partition("/")
                if key and name in own:
                    like = value if key == "step" else own[name]
                    optimiser.state[own[name]][key] = torch.empty_like(like).copy_(value)
