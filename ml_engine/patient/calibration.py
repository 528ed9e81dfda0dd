"""How a scanner's Hounsfield units become electron density."""

import re
from itertools import pairwise

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from ml_engine.errors import InputError

MAX_POINTS, MAX_TABLE_CHARACTERS = 200, 20_000
MAX_DENSITY = 20.0  # above gold's
_NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"


class CtCalibration(BaseModel):
    """A table that is interpolated linearly. Past either end, that end's density holds."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    name: str
    """What people call it."""
    points: tuple[tuple[float, float], ...]
    """Hounsfield units, ascending, each with its electron density relative to water."""

    @field_validator("points")
    @classmethod
    def _sound(cls, points: tuple[tuple[float, float], ...]) -> tuple[tuple[float, float], ...]:
        if not 3 <= len(points) <= MAX_POINTS:
            raise InputError(f"A CT calibration needs 3 to {MAX_POINTS} rows, from air to bone.")
        if not all(-5000 <= hu <= 100_000 and 0 <= density <= MAX_DENSITY for hu, density in points):
            raise InputError(
                f"Each row needs Hounsfield units and then a relative density from 0 to {MAX_DENSITY:g}."
            )
        for (hu, density), (next_hu, next_density) in pairwise(points):
            if next_hu <= hu:
                raise InputError(f"The table's rows must rise, and {next_hu:g} HU follows {hu:g} HU.")
            if next_density < density - 0.05:  # a phantom's inserts near water can be a little out of order
                raise InputError(f"The density falls between {hu:g} and {next_hu:g} HU.")
        air, water, bone = _densities(np.array([-1000, 0, 1000]), points)
        if not 0.95 <= water <= 1.05:
            raise InputError(
                f"The table gives water, at 0 HU, a density of {water:.2f}. "
                "If it counts air as 0 and water as 1000, subtract 1000 from each CT number."
            )
        if air > 0.1 or not 1.2 <= bone <= 2.2:
            raise InputError(
                f"The table must reach from air to bone, but gives a density of {air:.2f} at −1000 HU "
                f"and of {bone:.2f} at 1000 HU."
            )
        return points

    @classmethod
    def parse(cls, text: str, name: str) -> "CtCalibration":
        """Read rows of Hounsfield units and relative electron density, in any order, under any heading."""
        if len(text) > MAX_TABLE_CHARACTERS:
            raise InputError(f"A CT calibration may have at most {MAX_TABLE_CHARACTERS:,} characters.")
        points: list[tuple[float, float]] = []
        for number, line in enumerate(text.replace("−", "-").splitlines(), 1):
            if not (line := line.replace('"', "").strip("\ufeff \t\xa0;,")) or line.startswith("#"):
                continue
            # A comma separates the columns, unless something else does: then it is a decimal comma.
            cells = re.split(r"\s*;\s*|,?\s+", line)
            cells = [cell.replace(",", ".") for cell in cells] if len(cells) > 1 else line.split(",")
            if len(cells) == 2 and all(re.fullmatch(_NUMBER, cell) for cell in cells):
                points.append((float(cells[0]), float(cells[1])))
            elif points or re.match(_NUMBER, line):
                raise InputError(f"Line {number} is not Hounsfield units followed by a density.")
        try:
            return cls(name=name, points=tuple(sorted(set(points))))
        except ValidationError as error:
            raise InputError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None

    def as_text(self) -> str:
        return "\n".join(f"{hu:g} {density:g}" for hu, density in self.points)

    def density(self, hu: np.ndarray) -> np.ndarray:
        """The relative electron density of whole Hounsfield units."""
        lowest = int(hu.min())
        table = _densities(np.arange(lowest, int(hu.max()) + 1), self.points)
        return table.astype(np.float32)[hu.astype(np.int32) - lowest]


def _densities(hu: np.ndarray, points: tuple[tuple[float, float], ...]) -> np.ndarray:
    table = np.array(points)
    return np.interp(hu, table[:, 0], table[:, 1])


def electron_density(mass_density: float) -> float:
    """The relative electron density of tissue, bone or metal of this density in g/cm³."""
    # Water, cortical bone, titanium, steel and gold.
    return float(np.interp(mass_density, (0, 1, 1.92, 4.54, 8.0, 19.3), (0, 1, 1.78, 3.76, 6.7, 13.9)))


# Mixtures of air and water, then soft tissue to cortical bone at about 120 kV, then titanium.
DEFAULT_CALIBRATION = CtCalibration(
    name="Generic, 120 kV",
    points=(
        (-1000, 0.0),
        (-100, 0.93),
        (0, 1.0),
        (60, 1.05),
        (120, 1.07),
        (1500, 1.78),
        (3000, 2.55),
        (8000, 3.75),
    ),
)
