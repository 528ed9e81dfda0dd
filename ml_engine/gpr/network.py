"""The passing-rate network: VGG16's 13 convolutions, then 4 dense layers with MU joining the last."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from ml_engine.gpr.inputs import ERROR_STEP, SIZE, FieldInput

FULL_WIDTH = 64
BLOCKS = ((2, 1), (2, 2), (3, 4), (3, 8), (3, 8))  # convolutions, and channels as a multiple of the width
_CUTOFF = 0.1  # of the peak; passing rates count no point below it


@dataclass(frozen=True, eq=False)
class FieldTensors:
    """Inputs as tensors, still one byte a pixel."""

    planned: Tensor  # (fields, SIZE, SIZE), uint8
    error: Tensor  # (fields, SIZE, SIZE), int8
    duty: Tensor  # (fields,): the share of the MU that reaches the brightest point
    log_mu: Tensor  # (fields,)

    @classmethod
    def of(cls, inputs: Sequence[FieldInput], device: torch.device) -> "FieldTensors":
        arrays = (
            np.stack([one.planned for one in inputs]),
            np.stack([one.error for one in inputs]),
            np.array([one.peak_mu / one.total_mu for one in inputs], np.float32),
            np.log(np.array([one.total_mu / 100 for one in inputs], np.float32)),
        )
        return cls(*(torch.from_numpy(array).to(device) for array in arrays))

    def __getitem__(self, index: Tensor | slice) -> "FieldTensors":
        return FieldTensors(self.planned[index], self.error[index], self.duty[index], self.log_mu[index])

    def images(self) -> Tensor:
        """Three channels: delivered fluence by its peak, its modulation, and what delivery changed."""
        error = self.error * ERROR_STEP
        delivered = self.planned * (1 / 255) + error
        modulation = delivered * -self.duty.log()[:, None, None]
        return torch.stack([delivered, modulation, (error * 15).tanh()], dim=3).permute(0, 3, 1, 2)


class PassRateNet(nn.Module):
    """Predicts passing rates. A rate is a share of the irradiated area, so features are pooled over that area."""

    def __init__(self, width: int = FULL_WIDTH, outputs: int = 4, use_mu: bool = False) -> None:
        super().__init__()
        self.width, self.use_mu = width, use_mu
        self.blocks = nn.ModuleList()
        channels = 3
        for convolutions, multiple in BLOCKS:
            layers: list[nn.Module] = []
            for _ in range(convolutions):
                convolution = nn.Conv2d(channels, width * multiple, 3, padding=1, bias=False)
                channels = width * multiple
                layers += [convolution, nn.BatchNorm2d(channels), nn.ReLU(inplace=True)]
            layers.insert(
                -1, nn.MaxPool2d(2)
            )  # the same result as after the ReLU, on a quarter of the pixels
            self.blocks.append(nn.Sequential(*layers))
        hidden = max(128, channels)
        self.dense = nn.Sequential(
            *(nn.Linear(2 * channels, hidden), nn.ReLU()),
            *(nn.Linear(hidden, hidden), nn.ReLU()),
            *(nn.Linear(hidden, 99), nn.ReLU()),
        )
        self.out = nn.Linear(100, outputs)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor, log_mu: Tensor) -> Tensor:
        return self.finish(*self.begin(images, 0), log_mu, 0)

    def begin(self, images: Tensor, blocks: int) -> tuple[Tensor, Tensor]:
        """Features after the first blocks, and the irradiated share of each cell of the last block."""
        return self.features(images, blocks), self.lit(images)

    def features(self, images: Tensor, blocks: int) -> Tensor:
        for block in self.blocks[:blocks]:
            images = block(images)
        return images

    @staticmethod
    def lit(images: Tensor) -> Tensor:
        return functional.avg_pool2d((images[:, :1] > _CUTOFF).float(), 2 ** len(BLOCKS))

    def finish(self, features: Tensor, lit: Tensor, log_mu: Tensor, blocks: int) -> Tensor:
        """Run the rest of the network on what ``begin`` gave after the same number of blocks."""
        for block in self.blocks[blocks:]:
            features = block(features)
        mean = (features * lit).sum((2, 3)) / (lit.sum((2, 3)) + 1 / SIZE)
        vector = self.dense(torch.cat([mean, features.amax((2, 3))], dim=1))
        mu = log_mu if self.use_mu else torch.zeros_like(log_mu)
        return self.out(torch.cat([vector, mu[:, None]], dim=1))

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: value.detach().cpu().numpy().copy() for name, value in self.state_dict().items()}

    def load_arrays(self, arrays: Mapping[str, np.ndarray]) -> "PassRateNet":
        self.load_state_dict({name: torch.tensor(arrays[name]) for name in self.state_dict()})
        return self

    def fuse(self) -> "PassRateNet":
        """Fold each batch norm into its convolution. The network can then only predict."""
        self.eval()
        for block in self.blocks:
            assert isinstance(block, nn.Sequential)
            for index, layer in enumerate(block):
                if isinstance(layer, nn.BatchNorm2d):
                    block[index - 1] = fuse_conv_bn_eval(block[index - 1], layer)  # type: ignore[type-var]
                    block[index] = nn.Identity()
        return self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
