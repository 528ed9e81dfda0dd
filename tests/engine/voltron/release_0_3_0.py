"""A model folder as release 0.3.0 wrote it, with seeded weights in place of trained ones."""

import json
import zlib

import numpy as np
import safetensors.numpy

BEAM = {
    "attenuation_per_mm": 0.004492,
    "build_up_per_mm": [0.325289, 0.017712, 0.006315],
    "penumbra_sigma_mm": 2.164353,
    "offset_mm": [-0.250393, -0.250394],
    "weights": [
        [1.482013, 0.049157, 0.016497, -0.000442, 0.001353, -0.000179],
        [-0.042219, -0.020338, 0.008025, 0.00257, -0.001052, 0.000635],
        [-0.127122, 0.03441, -0.00315, -0.005662, 0.006421, -0.001331],
    ],
}
PRESET = {"residual": True, "width": 8, "max_width": 16, "patch": 16, "group_norm": False}


def write_model(folder, shapes):
    """``shapes`` gives each tensor's shape by its name. With none, the model is its pencil beam alone."""
    card = {
        "task": "dose",
        "name": "Clinic dose",
        "intended_use": "Compares coplanar photon beam arrangements.",
        "simulated": True,
        "config": {"beam": BEAM, "preset": PRESET},
        "input_ranges": {},
        "data": {"trained_on": ["earlier"]},
        "metrics": {},
        "format_version": 1,
    }
    (folder / "card.json").write_text(json.dumps(card))
    safetensors.numpy.save_file(
        {name: _weights(name, shape) for name, shape in shapes.items()}, folder / "weights.safetensors"
    )
    return folder


def _weights(name, shape):
    spread = 1 / np.sqrt(np.prod(shape[1:])) if len(shape) > 1 else 0.1
    return np.random.default_rng(zlib.crc32(name.encode())).normal(0, spread, shape).astype(np.float16)
