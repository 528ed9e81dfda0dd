"""Simulated scans for the demo clinic."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import product

import numpy as np
from django.utils import timezone

from apps.accounts.models import User
from apps.machines.models import Machine
from apps.scans import services
from apps.scans.correcting import correct_set
from apps.scans.models import ScanSet
from ml_engine.formats.scans import write_scans
from ml_engine.profiles.response import Response
from ml_engine.simulation.scans import SimulatedLinac, Tank, depth_dose, profile

ANNUAL_SETS = 4
_CHAMBER = Response.with_sigma(2.3, 3.3, 0.4)  # near a CC13's, but not the shipped model's own


def scan_file(linac: SimulatedLinac, at: datetime, seed: int, diamond: bool = False) -> bytes:
    rng, tank = np.random.default_rng(seed), Tank(noise=0.0007)
    detector, kind = ("PTW 60019 microDiamond", "diamond") if diamond else ("IBA CC13", "chamber")
    facts = {"detector": detector, "detector_class": kind, "measured_at": at}
    scans = [
        profile(linac, field_mm, depth_mm, None if diamond else _CHAMBER, tank, rng, **facts)
        for field_mm, depth_mm in product((30, 100, 200), (15, 100))
    ]
    return write_scans([*scans, depth_dose(linac, 100, tank, rng, **facts)], "mcc")


def populate(machines: Sequence[Machine], user: User) -> None:
    """Give two machines commissioning scans by chamber and diamond, then annual sets. The first one's beam tilts."""
    start = timezone.make_naive(timezone.now()).replace(microsecond=0) - timedelta(
        days=365 * ANNUAL_SETS + 20
    )
    for index, machine in enumerate(machines[:2]):
        linac = SimulatedLinac(source_mm=0.9 + 0.3 * index)

        def add(name: str, data: bytes, machine: Machine = machine, **links: ScanSet) -> ScanSet:
            scan_set = ScanSet(name=f"{machine}: {name} (simulated)", machine=machine, **links)
            found = services.import_scan_file(data, f"{name}.mcc", user=user, scan_set=scan_set)
            correct_set(found.scan_set, again=False)  # at once, so that the demo opens complete
            return found.scan_set

        diamond = add("commissioning, diamond", scan_file(linac, start, 100 * index, diamond=True))
        baseline = add("commissioning", scan_file(linac, start, 100 * index + 1), reference=diamond)
        for year in range(1, ANNUAL_SETS + 1):
            at = start + timedelta(days=365 * year)
            tilted = replace(linac, slope_per_mm=0 if index else 1.5e-5 * year**2)
            add(f"annual {at.year}", scan_file(tilted, at, 100 * index + 1 + year), baseline=baseline)
