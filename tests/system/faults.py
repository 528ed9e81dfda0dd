"""Loaded into the platform's own processes. A file in the folder $FAULTS switches a fault on.

A hold stops the next process to reach that point, so that a test can strike at the worst moment every time.
"""

import errno
import os
import time
from dataclasses import replace
from datetime import timedelta
from functools import cache
from pathlib import Path

from django.apps import AppConfig


def flag(name):
    return Path(os.environ["FAULTS"], name)


def hold(point):
    held = flag(f"held-{os.getpid()}")
    try:
        flag(point).rename(held)
    except FileNotFoundError:
        return
    while held.exists():
        time.sleep(0.05)


def failing_fsync(handle, fsync=os.fsync):
    if Path(f"/proc/self/fd/{handle}").readlink().name == "file":  # the draft of an original
        hold("storing")
    if flag("full disk").exists():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    fsync(handle)


@cache
def make_networks_fallible():
    import torch

    def allocate(*_):
        if flag("full GPU").exists():
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB (simulated).")

    torch.nn.modules.module.register_module_forward_pre_hook(allocate)


def fallible(function):
    def run(context, **arguments):
        make_networks_fallible()
        result = function(context, **arguments)
        hold("scored")  # the predictions are committed, but the job is not yet marked as done
        return result

    return run


class Faults(AppConfig):
    name = "tests.system"

    def ready(self):
        from apps.deliveries.signals import fields_analysed
        from apps.intake import folders
        from apps.jobs import handlers, runner
        from apps.operations import dumps
        from apps.registry import services as registry
        from ml_engine.bundles import WEIGHTS, shipped_folders

        if flag("small models only").exists():
            small = [one for one in shipped_folders() if (one / WEIGHTS).stat().st_size < 2 * 2**20]
            registry.shipped_folders = lambda: small
        runner.RESEND_AFTER = timedelta(seconds=3)
        folders.SETTLE_S = 0
        os.fsync = failing_fsync
        load = dumps.load
        dumps.load = lambda *given: (load(*given), hold("loaded"))  # committed, but not yet checked
        fields_analysed.connect(lambda **_: hold("analysed"), weak=False)  # written, but not committed
        for kind, handler in handlers.HANDLERS.items():
            if handler.queue == "ml":
                handlers.HANDLERS[kind] = replace(handler, function=fallible(handler.function))
