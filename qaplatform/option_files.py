"""The files that the dose commands' options name. Each error names its file."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from ml_engine.errors import InputError
from qaplatform.console import cause

if TYPE_CHECKING:
    from ml_engine.beams.model import BeamModel
    from ml_engine.patient.calibration import CtCalibration
    from ml_engine.planning.dvh_goals import DoseGoal

_MAX_TEXT_BYTES = 1_000_000


@contextmanager
def naming(path: Path) -> Iterator[None]:
    try:
        yield
    except (InputError, OSError) as error:
        raise InputError(f"{path.name or path}: {cause(error)}") from error


def _text(path: Path) -> str:
    from ml_engine.formats.text import decode

    with path.open("rb") as file:
        if len(data := file.read(_MAX_TEXT_BYTES + 1)) > _MAX_TEXT_BYTES:
            raise InputError("the file is larger than 1 MB")
    return decode(data)


def read_goals(path: Path | None, *, customary: bool = False) -> tuple["DoseGoal", ...]:
    from ml_engine.planning.dvh_goals import parse_goals

    if not path:
        return ()
    with naming(path):
        return parse_goals(_text(path), customary=customary)


def read_calibration(path: Path | None) -> "CtCalibration":
    from ml_engine.patient.calibration import DEFAULT_CALIBRATION, CtCalibration

    if not path:
        return DEFAULT_CALIBRATION
    with naming(path):
        return CtCalibration.parse(_text(path), path.name)


def read_beams(folders: Iterable[Path]) -> dict[Path, "BeamModel"]:
    from ml_engine.beams.model import BeamModel

    models: dict[Path, BeamModel] = {}
    for folder in folders:
        with naming(folder):
            model = BeamModel.load(folder)
            if any(
                (one.energy, one.mlc) == (model.energy, model.mlc) and one != model for one in models.values()
            ):
                raise InputError(f"another beam model is given for {model.energy} on the same MLC")
            models[folder] = model
    return models
