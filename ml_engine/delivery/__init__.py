"""What a linac was asked to do, what it did, and how the two compare.

``fluence`` and ``analyse`` load on first use, since they bring in Numba, which the web process does without.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ml_engine.delivery.analysis import analyse
    from ml_engine.delivery.maps import fluence

__all__ = ["analyse", "fluence"]
_MODULES = {"analyse": "analysis", "fluence": "maps"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
