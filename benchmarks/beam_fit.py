"""Beams fitted to real scans, judged on the field sizes that each fit never saw.

python -m benchmarks.beam_fit [NAME…]. It needs QAPLATFORM_REAL_DATA.
"""

import os
import sys
import time
from pathlib import Path
from typing import NamedTuple

from ml_engine.beams.model import BeamModel, nominal_mv
from ml_engine.beams.shipped import nearest_beam, shipped_beam
from ml_engine.commissioning.inputs import FitInputs, GivenFactors
from ml_engine.commissioning.procedure import commission
from ml_engine.commissioning.results import CRITERIA, Figure, amount_text, field_text
from ml_engine.formats.scans import read_scans
from ml_engine.formats.scans.output_factors import read_output_factors

TARGETS: dict[Figure, float] = {
    "depth_dose_percent": 1.5,
    "in_field_percent": 1.5,
    "penumbra_position_mm": 1.0,
    "penumbra_width_mm": 1.0,
    "output_percent": 1.0,
}
TRUEBEAM = ("beams/truebeam-6mv/*.csv", "scans/omnipro_table_csv/*.csv")


class RealSet(NamedTuple):
    patterns: tuple[str, ...]
    scans: int  # in those files
    energy: str
    mlc: str = "hd120"
    ssd_mm: float | None = 1000.0
    phantom_factors: str = ""


SETS = {
    "varian-10x": RealSet(
        ("beams/varian-10mv/*.asc",), 39, "10X", "millennium120", None, "beams/varian-10mv/field_factors.csv"
    ),
    **{f"truebeam-{one.lower()}": RealSet(TRUEBEAM, 222, one) for one in ("6X", "6FFF", "10X", "10FFF")},
}


def unseen_start(real: RealSet) -> BeamModel:
    """The shipped Varian beams were fitted to these very scans, so all that a fit moves starts from the Elekta's."""
    own, is_unflattened = nearest_beam(real.energy, real.mlc), real.energy.endswith("FFF")
    other = shipped_beam("6FFF" if is_unflattened else "6X", "agility")
    attenuation = other.spectrum.attenuation_per_mm * (6 / nominal_mv(real.energy)) ** (1 / 3)
    changes = {
        "spectrum": other.spectrum.model_copy(update={"attenuation_per_mm": attenuation}),
        "kernel": other.kernel,
        "head": other.head,
        # The FFF sets have no profiles, so nothing of theirs is in the shipped fluence.
        "radial_fluence": (own if is_unflattened else other).radial_fluence,
    }
    return own.model_copy(update=changes)


def report(name: str, real: RealSet, data: Path) -> None:
    files = {path.name: read_scans(path) for pattern in real.patterns for path in sorted(data.glob(pattern))}
    assert sum(map(len, files.values())) == real.scans
    values = read_output_factors(data / real.phantom_factors) if real.phantom_factors else {}
    factors = GivenFactors(values=tuple(values.items()), kind="phantom") if values else None
    inputs = FitInputs(
        name=name, energy=real.energy, mlc=real.mlc, ssd_mm=real.ssd_mm, factors=factors, held_out_mm=None
    )
    started_s, started_cpu_s = time.perf_counter(), time.process_time()
    validation = commission(files, inputs, shipped=unseen_start(real)).validation
    took = f"{time.perf_counter() - started_s:.0f} s, {time.process_time() - started_cpu_s:.0f} core-seconds"
    held_out = sorted({one.field_mm for one in validation if one.is_held_out})
    print(f"\n{name}: {len(validation.curves)} curves, fitted and validated in {took}")
    print(f"  held out: {', '.join(map(field_text, held_out))}")
    for figure, criterion in CRITERIA.items():
        if errors := validation.errors(figure, held_out=True):
            target = TARGETS.get(figure, criterion.tolerance)
            print(
                f"  {criterion.name:30} worst {amount_text(figure, max(errors)):>7},"
                f" {sum(error <= target for error in errors)} of {len(errors)} within {amount_text(figure, target)};"
                f" fitted fields' worst {amount_text(figure, validation.worst(figure, held_out=False))}"
            )


if __name__ == "__main__":
    for chosen in sys.argv[1:] or SETS:
        report(chosen, SETS[chosen], Path(os.environ["QAPLATFORM_REAL_DATA"]))
