"""SOTA-UNet3D, Res-UNet3D and Trans-UNet3D: one four-level U-Net with three kinds of block."""

from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ml_engine.device import best_device
from ml_engine.voltron import inputs, slots
from ml_engine.voltron.presets import NETWORKS, Preset

FINE_WIDTH = 8  # channels of the default's last layers, which work on single voxels
HOTTEST_SHARE = 1.5  # of the prescription: what the paper's sigmoid spans, since no reference maximum exists
RESIDUAL_SHARE = 0.25  # of the prescription per unit of output, which keeps the first steps small


class Conv3d(nn.Conv3d):
    """Always oneDNN on a CPU. For one small volume torch picks a slow kernel, which also changes the layout."""

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cpu and torch.backends.mkldnn.is_available():
            settings: Any = (self.padding, self.stride, self.dilation, self.groups)
            # In bfloat16, oneDNN gives wrong gradients for a volume that is thinner than the kernel.
            is_rounded = torch.is_autocast_enabled("cpu") and min(x.shape[2:]) >= 3
            kind = torch.bfloat16 if is_rounded else torch.float32
            bias = None if self.bias is None else self.bias.to(kind)
            return torch.mkldnn_convolution(x.to(kind), self.weight.to(kind), bias, *settings)
        return super().forward(x)


def _finish(width: int, norm: bool) -> nn.Module:
    return nn.Sequential(nn.GroupNorm(8, width) if norm else nn.Identity(), nn.GELU())


def _conv(before: int, after: int, dilation: int = 1) -> Conv3d:
    conv = Conv3d(before, after, 3, padding=dilation, dilation=dilation)
    nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")  # keeps the signal's size where no norm does
    return conv


def plain_block(before: int, after: int, norm: bool) -> nn.Module:
    return nn.Sequential(
        _conv(before, after), _finish(after, norm), _conv(after, after), _finish(after, norm)
    )


class MultiScaleBlock(nn.Module):
    """Convolutions at dilations 1 and 2, side by side, then mixed."""

    def __init__(self, before: int, after: int, norm: bool) -> None:
        super().__init__()
        self.near, self.far = _conv(before, after // 2), _conv(before, after // 2, dilation=2)
        self.mix = nn.Sequential(_finish(after, norm), _conv(after, after), _finish(after, norm))

    def forward(self, x: Tensor) -> Tensor:
        return self.mix(torch.cat([self.near(x), self.far(x)], 1))


class ResidualBlock(nn.Module):
    def __init__(self, before: int, after: int, norm: bool) -> None:
        super().__init__()
        self.body = plain_block(before, after, norm)
        self.shortcut = nn.Identity() if before == after else Conv3d(before, after, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x) + self.shortcut(x)


class AttentionGate(nn.Module):
    """Weighs a skip connection by what the decoder sees at each voxel and over the whole volume."""

    def __init__(self, width: int, pool: Callable[..., Tensor]) -> None:
        super().__init__()
        self.pool = pool
        self.local = Conv3d(2 * width, width // 2, 1)
        self.whole = nn.Linear(2 * width, width // 2)
        self.score = Conv3d(width // 2, 1, 1)

    def forward(self, skip: Tensor, decoded: Tensor) -> Tensor:
        both = torch.cat([skip, decoded], 1)
        context = self.whole(self.pool(both, (2, 3, 4)))[..., None, None, None]
        return skip * self.score(functional.relu(self.local(both) + context)).sigmoid()


class UpBlock(nn.Module):
    """Trilinear upsampling, then a depthwise and a pointwise convolution."""

    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.depthwise = Conv3d(before, before, 3, padding=1, groups=before, bias=False)
        self.pointwise = Conv3d(before, after, 1)
        nn.init.dirac_(self.depthwise.weight, groups=before)

    def forward(self, x: Tensor) -> Tensor:
        x = functional.interpolate(x, scale_factor=2, mode="trilinear")
        if x.is_cuda:  # the same map as one dense convolution, which tensor cores can run
            dense = self.pointwise.weight * self.depthwise.weight.transpose(0, 1)
            return functional.conv3d(x, dense, self.pointwise.bias, padding=1)
        return self.pointwise(self.depthwise(x))


def light_up_block(before: int, after: int) -> nn.Module:
    """Without the depthwise step the pointwise one can come first, where it costs an eighth."""
    return nn.Sequential(Conv3d(before, after, 1), nn.Upsample(scale_factor=2, mode="trilinear"))


class Transformer(nn.Module):
    """One encoder layer over the bottleneck's voxels."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(
            width, 4, 2 * width, dropout=0.0, activation="gelu", batch_first=True, norm_first=True
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.layer(x.flatten(2).mT).mT.reshape(x.shape)


BLOCKS: dict[str, Callable[[int, int, bool], nn.Module]] = {
    "sota": MultiScaleBlock,
    "res": ResidualBlock,
    "trans": plain_block,
}


class FineHead(nn.Module):
    """Shares each coarse voxel's features out among its eight fine ones, whose own inputs then sharpen the edges."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.share = nn.Linear(width, 8 * FINE_WIDTH)
        self.own = nn.Linear(inputs.CHANNELS, FINE_WIDTH)
        self.last = nn.Linear(FINE_WIDTH, 1)

    def forward(self, coarse: Tensor, blocks: Tensor) -> Tensor:
        features = self.share(coarse.movedim(1, -1)).unflatten(-1, (8, FINE_WIDTH))
        values = self.last(functional.gelu(features + self.own(blocks)))
        batch, z, y, x = blocks.shape[:4]
        interleaved = values.view(batch, z, y, x, 2, 2, 2).permute(0, 1, 4, 2, 5, 3, 6)
        return interleaved.reshape(batch, 1, 2 * z, 2 * y, 2 * x)


def in_blocks(volume: Tensor) -> Tensor:
    """(batch, z, y, x, 8, channel): each cube of eight voxels at one place of a grid that is half as fine."""
    batch, channels, z, y, x = volume.shape
    cubes = volume.reshape(batch, channels, z // 2, 2, y // 2, 2, x // 2, 2).permute(0, 2, 4, 6, 3, 5, 7, 1)
    return cubes.reshape(batch, z // 2, y // 2, x // 2, 8, channels)


class UNet3D(nn.Module):
    """Gives one value for each voxel.

    The default takes its input ``in_blocks``, and works on that grid, which costs an eighth.
    """

    def __init__(self, kind: str, preset: Preset) -> None:
        super().__init__()
        widths = [min(preset.width * 2**level, preset.max_width) for level in range(4)]
        block, norm = BLOCKS[kind], preset.group_norm
        self.stem = None if preset.slots else nn.Linear(8 * inputs.CHANNELS, widths[0])
        first = slots.CHANNELS if preset.slots else widths[0]
        self.encoder = nn.ModuleList(block(a, b, norm) for a, b in pairwise([first, *widths]))
        self.bottleneck = Transformer(widths[-1]) if kind == "trans" else nn.Identity()
        rising = list(pairwise(reversed(widths)))
        self.up = nn.ModuleList((UpBlock if preset.slots else light_up_block)(a, b) for a, b in rising)
        # The default trains on patches and sees whole patients, whose air would dilute a mean.
        pool: Any = torch.amax if preset.residual else torch.mean
        self.gates = nn.ModuleList(AttentionGate(b, pool) for _, b in rising)
        self.decoder = nn.ModuleList(block(2 * b, b, norm) for _, b in rising)
        self.head = Conv3d(widths[0], 1, 1) if preset.slots else FineHead(widths[0])

    def forward(self, x: Tensor) -> Tensor:
        if self.stem:
            return self.head(self._levels(self.stem(x.flatten(-2)).movedim(-1, 1)), x)
        return self.head(self._levels(x))

    def _levels(self, x: Tensor) -> Tensor:
        x, skips = self.encoder[0](x), []
        for block in list(self.encoder)[1:]:
            skips.append(x)
            x = block(functional.max_pool3d(x, 2))
        x = self.bottleneck(x)
        for up, gate, block in zip(self.up, self.gates, self.decoder, strict=True):
            x = up(x)
            decoded = block(torch.cat([gate(skips.pop(), x), x], 1))
            # With no norm, a block can fall silent early in training, which would cut off every level below it.
            x = x + decoded if self.stem else decoded
        return x


class Voltron(nn.ModuleDict):
    """The three networks. Their doses come out as three channels, and the ensemble's is the mean."""

    def __init__(self, preset: Preset) -> None:
        super().__init__({kind: UNet3D(kind, preset) for kind in NETWORKS})
        self.preset = preset
        if preset.residual:
            self.forget_corrections()

    def forget_corrections(self) -> None:
        """From now on return the quick plan unchanged, until training says otherwise."""
        for network in self.values():
            head = network.get_submodule("head" if self.preset.slots else "head.last")
            for parameter in head.parameters():
                nn.init.zeros_(parameter)

    @classmethod
    def untrained(cls, preset: Preset) -> "Voltron":
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(42)
            networks = cls(preset)
        # The networks stay in training mode: they have no dropout or running statistics, and in evaluation mode
        # torch's transformer takes a path whose memory grows with the square of the volume.
        return networks.to(best_device(), memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    def weights(self) -> dict[str, np.ndarray]:
        return {key: values.cpu().numpy() for key, values in self.state_dict().items()}

    def take(self, weights: Mapping[str, np.ndarray]) -> None:
        self.load_state_dict({key: torch.tensor(values) for key, values in weights.items()})

    def forward(self, volume: Tensor) -> Tensor:
        return torch.cat(list(self.doses(volume)), 1)

    def doses(self, volume: Tensor, bfloat16: bool = False) -> Iterator[Tensor]:
        """Maps (batch, channel, z, y, x) to each network's dose in turn, as a share of the prescription."""
        x = volume.bfloat16() if bfloat16 else volume
        x = x.contiguous(memory_format=torch.channels_last_3d) if self.preset.slots else in_blocks(x)
        for network in self.values():
            with torch.autocast(x.device.type, torch.bfloat16, enabled=bfloat16):
                output = network(x).float()
            if self.preset.residual:
                yield volume[:, inputs.PHYSICS, None] + RESIDUAL_SHARE * output
            else:
                yield HOTTEST_SHARE * output.sigmoid()

    @torch.inference_mode()
    def run(self, channels: np.ndarray) -> np.ndarray:
        """Each network's dose for a whole patient, as a share of the prescription: (network, z, y, x)."""
        volume = torch.as_tensor(channels, device=best_device()).float()[None]
        if self.preset.residual:
            (z, y, x), multiple = channels.shape[1:], self.preset.size_multiple
            padding = (0, -x % multiple, 0, -y % multiple, 0, -z % multiple)
            doses = self(functional.pad(volume, padding))[..., :z, :y, :x]
        else:
            from monai.inferers.utils import sliding_window_inference

            window = [self.preset.patch] * 3
            doses = sliding_window_inference(
                volume, window, 1, self, overlap=0.5, mode="gaussian", sigma_scale=0.125
            )
        return doses[0].contiguous().cpu().numpy()
