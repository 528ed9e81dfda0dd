"""Helpers for the tests of machine tests."""

import io

import numpy as np
import pydicom

from ml_engine.machine_tests.inspection import inspect_files
from ml_engine.simulation.machine_tests import picket_fence


def findings(*files, mlc=""):
    return list(inspect_files({f"{place:02}": data.__bytes__ for place, data in enumerate(files)}, mlc))


def finding(*files, mlc=""):
    (found,) = findings(*files, mlc=mlc)
    return found


def edited(data, change=None, **tags):
    """With its stored pixels changed, and its tags set, or removed by None."""
    image = pydicom.dcmread(io.BytesIO(data), force=True)
    if change:
        image.PixelData = np.clip(change(image.pixel_array.astype(float)), 0, 65535).astype("<u2").tobytes()
    for keyword, value in tags.items():
        image.pop(keyword) if value is None else setattr(image, keyword, value)
    file = io.BytesIO()
    image.save_as(file)
    return file.getvalue()


def ragged_fence(imager):
    """Every pair is up to 3 mm out, and half the bank 7 mm more."""
    offsets_mm = np.random.default_rng(0).uniform(-3, 3, 61) + 7 * (np.arange(61) > 30)
    return picket_fence(imager, offsets_mm=dict(enumerate(offsets_mm)), gap_mm=1.5)


def spoiled(pixels):
    """Inverted, with hot and dead pixels, some in clusters, and a dead column."""
    rng, pixels = np.random.default_rng(0), 65535 - pixels
    for size in (1,) * 200 + (3,) * 10:
        row, column = rng.integers(pixels.shape)
        pixels[row : row + size, column : column + size] = rng.choice([0, 65535])
    pixels[:, pixels.shape[1] // 3] = 0
    return pixels
