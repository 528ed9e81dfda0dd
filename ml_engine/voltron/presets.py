"""The two ways to build the ensemble: the default, and the paper's."""

from dataclasses import dataclass

from ml_engine.errors import InputError

NETWORKS = ("sota", "res", "trans")
PART_LABELS = {
    "physics": "Physics alone",
    "sota": "SOTA-UNet3D",
    "res": "Res-UNet3D",
    "trans": "Trans-UNet3D",
}


@dataclass(frozen=True)
class Preset:
    residual: bool  # the inputs hold a quick plan, which the networks correct
    width: int  # channels at the top level; they double at each of three levels below
    max_width: int
    patch: int  # the most voxels along an edge of a training patch, and the paper's sliding window
    group_norm: bool  # its statistics differ between a patch and a whole patient, so the default has none
    slots: bool = True  # each of up to nine beams has a channel, as in the paper and in models up to 0.3.0

    def __post_init__(self) -> None:
        if not all(0 < size <= 512 and size % 8 == 0 for size in (self.width, self.max_width, self.patch)):
            raise InputError("widths and the patch size must be multiples of 8, up to 512")

    @property
    def size_multiple(self) -> int:
        """Of which each edge of the networks' input must be a multiple."""
        return 8 if self.slots else 16


def default_preset(width: int = 32, patch: int = 96) -> Preset:
    return Preset(residual=True, width=width, max_width=2 * width, patch=patch, group_norm=False, slots=False)


def paper_preset(width: int = 32, patch: int = 128) -> Preset:
    return Preset(residual=False, width=width, max_width=8 * width, patch=patch, group_norm=True)
