"""What a linac was asked to do, what it did, and how the two compare.

``fluence`` and ``analyse`` load on first use, since they bring in Numba, which the web process does without.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ml_engine.delivery.analysis import analyse
    from ml_engine.delivery.field_analysis import FieldAnalysis
    from ml_engine.delivery.maps import Fluence, FluenceGrid, fluence

__all__ = ["FieldAnalysis", "Fluence", "FluenceGrid", "analyse", "fluence"]

_MODULES = {
    "FieldAnalysis": "field_analysis",
    "analyse": "analysis",
    "Fluence": "maps",
    "FluenceGrid": "maps",
    "fluence": "maps",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
