"""Runs the network's first blocks, which take most of its time, only where a field has fluence.

Elsewhere they give what they give for an empty image, so the result is that of the whole image.
"""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from ml_engine.gpr.inputs import SIZE
from ml_engine.gpr.network import FieldTensors, PassRateNet

_BLOCKS = 2
_CELL = 2**_BLOCKS  # pixels that one of their outputs stands for
_REACH = 2  # cells over which a pixel, or the edge of a crop, is felt
_STEP = 16  # crops come in few sizes, since torch compiles a kernel for each


def _span(is_used: Tensor) -> tuple[slice, slice]:
    """Along one axis: the pixels to crop, and the cells that the crop gets right."""
    used, margin = is_used.nonzero(), 2 * _REACH * _CELL
    start = max((int(used[0]) - margin) // _STEP * _STEP, 0)
    stop = min(-(-(int(used[-1]) + 1 + margin) // _STEP) * _STEP, SIZE)
    return slice(start, stop), slice(
        start // _CELL + _REACH * (start > 0), stop // _CELL - _REACH * (stop < SIZE)
    )


def _of_nothing(network: PassRateNet) -> Tensor:
    """The features of an empty image. They are the same everywhere but at its edges, so a small one gives them."""
    small = network.features(torch.zeros(1, 3, 32, 32), _BLOCKS)
    edge = range(_REACH)
    cells = [*edge, *[_REACH] * (SIZE // _CELL - 2 * _REACH), *(cell - _REACH for cell in edge)]
    return small[:, :, cells][:, :, :, cells]


def outputs(network: PassRateNet, fields: FieldTensors) -> Tensor:
    """What ``network(fields.images(), fields.log_mu)`` gives, for a network that is in ``eval`` mode on a CPU."""
    count = len(fields.log_mu)
    features = _of_nothing(network).repeat(count, 1, 1, 1).contiguous(memory_format=torch.channels_last)
    fluences = torch.zeros(count, 1, SIZE, SIZE)
    for index in range(count):
        one = fields[index : index + 1]
        is_used = (one.planned[0] != 0) | (one.error[0] != 0)
        if not is_used.any():
            continue
        (rows, good_rows), (columns, good_columns) = _span(is_used.any(1)), _span(is_used.any(0))
        images = replace(
            one, planned=one.planned[:, rows, columns], error=one.error[:, rows, columns]
        ).images()
        fluences[index, 0, rows, columns] = images[0, 0]
        edges = (columns.start, SIZE - columns.stop, rows.start, SIZE - rows.stop)
        found = functional.pad(network.features(images, _BLOCKS), [edge // _CELL for edge in edges])
        features[index, :, good_rows, good_columns] = found[0, :, good_rows, good_columns]
    return network.finish(features, network.lit(fluences), fields.log_mu, _BLOCKS)
