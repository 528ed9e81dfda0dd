"""A model on disk: a folder with a JSON card, safetensors weights and text parts. Nothing in it runs code."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from ml_engine.errors import InputError

CARD_VERSION = 1
SHIPPED = Path(__file__).parent / "weights"
CARD = "card.json"
WEIGHTS = "weights.safetensors"


@dataclass(frozen=True)
class Card:
    """What a model is, what it learned from and how well it did."""

    task: str  # "gpr", "deconvolution" or "dose"
    name: str
    intended_use: str
    simulated: bool  # true when any of its training targets were simulated and none measured
    config: dict[str, Any] = field(default_factory=dict)  # enough to rebuild the network
    input_ranges: dict[str, Any] = field(default_factory=dict)  # what it has seen, so what it may assess
    data: dict[str, Any] = field(default_factory=dict)  # the split and a fingerprint of the data
    metrics: dict[str, Any] = field(default_factory=dict)  # on held-out data
    format_version: int = CARD_VERSION


@dataclass(frozen=True)
class Bundle:
    card: Card
    tensors: Mapping[str, np.ndarray]
    texts: Mapping[str, str] = field(default_factory=dict)  # by file name, each ending in .txt

    def to_files(self) -> dict[str, bytes]:
        tensors = {name: np.array(value, order="C") for name, value in self.tensors.items()}
        return {
            CARD: (json.dumps(asdict(self.card), indent=1, allow_nan=False) + "\n").encode(),
            WEIGHTS: safetensors.numpy.save(tensors),
            **{name: text.encode() for name, text in self.texts.items()},
        }

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> "Bundle":
        try:
            card = Card(**json.loads(files[CARD]))
            tensors = safetensors.numpy.load(files[WEIGHTS])
            texts = {name: data.decode() for name, data in files.items() if name.endswith(".txt")}
        except KeyError as error:
            raise InputError(f"not a model folder: {error.args[0]} is missing") from error
        except (TypeError, ValueError, safetensors.SafetensorError) as error:
            raise InputError(f"the model's files are damaged: {error}") from error
        if card.format_version != CARD_VERSION:
            raise InputError(f"model format {card.format_version} needs a later release of the platform")
        return cls(card, tensors, texts)

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for name, data in self.to_files().items():
            (folder / name).write_bytes(data)

    @classmethod
    def load(cls, folder: Path) -> "Bundle":
        paths = [folder / CARD, folder / WEIGHTS, *folder.glob("*.txt")]
        return cls.from_files({path.name: path.read_bytes() for path in paths if path.is_file()})


def shipped_folders() -> list[Path]:
    """The models that come with the platform."""
    return sorted(card.parent for card in SHIPPED.glob(f"*/{CARD}"))
