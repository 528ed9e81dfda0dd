import inspect
from importlib import import_module
from pathlib import Path

import apps
from apps.wiring.receivers import RECEIVERS


def test_every_receiver_is_connected():
    names = [
        f"apps.{path.parent.name}.receivers" for path in Path(apps.__file__).parent.glob("*/receivers.py")
    ]
    written = {
        function
        for name in names
        for _, function in inspect.getmembers(import_module(name), inspect.isfunction)
        if function.__module__ == name and not function.__name__.startswith("_")
    }
    assert written == {function for functions in RECEIVERS.values() for function in functions}
    assert len(written) > 20
