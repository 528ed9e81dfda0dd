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
    residual: bool  # the beam channels hold a quick plan, which the networks correct
    width: int  # channels at full resolution; they double at each of three levels below
    max_width: int
    patch: int  # voxels along each edge of a training patch, and of the paper's sliding window
    group_norm: bool  # its statistics differ between a patch and a whole patient, so the default has none

    def __post_init__(self) -> None:
        if not all(0 < size <= 512 and size % 8 == 0 for size in (self.width, self.max_width, self.patch)):
            raise InputError("widths and the patch size must be multiples of 8, up to 512")


def default_preset(width: int = 16, patch: int = 64) -> Preset:
    return Preset(residual=True, width=width, max_width=4 * width, patch=patch, group_norm=False)


def paper_preset(width: int = 32, patch: int = 128) -> Preset:
    return Preset(residual=False, width=width, max_width=8 * width, patch=patch, group_norm=True)
