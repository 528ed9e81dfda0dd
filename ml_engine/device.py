"""Where networks run."""

import logging
from functools import cache

import torch

logger = logging.getLogger(__name__)


@cache
def best_device() -> torch.device:
    """The GPU if torch can compute on it, else the CPU."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    try:
        # A GPU that is too old for this torch, or for its cuDNN, counts as available until it is used.
        image = torch.ones(1, 1, 3, 3, device="cuda")
        (torch.nn.functional.conv2d(image, image) @ image[..., :1, :1]).item()
    except RuntimeError as error:
        logger.warning(
            "The GPU cannot be used, so networks run on the CPU: %s", str(error).partition("\n")[0]
        )
        return torch.device("cpu")
    return torch.device("cuda")


def has_bfloat16(device: torch.device) -> bool:
    """Training in it is twice as fast where the hardware has it, and far slower where it is imitated."""
    return device.type == "cuda" or bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def device_name() -> str:
    """What ``best_device`` chose, for people to read."""
    if best_device().type == "cuda":
        return torch.cuda.get_device_name()
    return "CPU (the GPU cannot be used)" if torch.cuda.is_available() else "CPU"
