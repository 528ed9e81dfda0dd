"""Fit the generic beams that the platform ships, from public scans, and print how well each fits.

    python -m benchmarks.generic_beams DATA [NAME…]

No planned dose enters these fits, so the planning systems' cases remain a test of them.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.interpolate import RegularGridInterpolator

from ml_engine.beams.model import RADII_MM, SOURCE_AXIS_MM, BeamModel, Head, Leaves, Spectrum, nominal_mv
from ml_engine.beams.shipped import FOLDER
from ml_engine.commissioning.curves import TankCurve, curves_of
from ml_engine.commissioning.validation import compare_curves
from ml_engine.dose.fitting import MeasuredCurve, OutputFactors, fit, fit_wedge
from ml_engine.dose.irradiation import MOTORISED
from ml_engine.dose.water import WaterCurve
from ml_engine.formats.scans import read_scans
from ml_engine.formats.scans.output_factors import read_output_factors

TRUEBEAM_DEPTH_DOSES = "scans/omnipro_table_csv/colex_CC13_100FSD_PDDs_RAW.csv"
COLE = "a TrueBeam's scans in robmarkcole/Useful-python-for-medical-physics"
BORROWED_HEAD = " Its head scatter is that of the Elekta 6X beam, and 40% of it without a flattening filter."
_HEAD = Head(
    source_sigma_mm=(0.9, 0.9),
    narrow_share=0.05,
    narrow_sigma_mm=18,
    wide_share=0.04,
    backscatter=0.01,
    contamination=0.35,
    contamination_range_mm=7,
)


class Sources:
    def __init__(self, data: Path) -> None:
        self.data = data
        radii_mm, fluence = np.loadtxt(data / "beams/agility-6mv/primflu.dat").T
        self.flattened = np.interp(RADII_MM, radii_mm, fluence)

    def curves(self, energy: str, mlc: str, *paths: str, ssd_mm: float = 1000) -> list[TankCurve]:
        files = {path: read_scans(self.data / path) for path in paths}
        return curves_of(files, energy, mlc, ssd_mm=ssd_mm).used

    def start(self, energy: str, mlc: str, source: str, head: Head = _HEAD) -> BeamModel:
        megavolts, radial = nominal_mv(energy), self.flattened
        spectrum = Spectrum(attenuation_per_mm=0.0104 * megavolts**-0.43, width=0.9, softening=0.11)
        if energy.endswith("FFF"):
            # Bremsstrahlung narrows as its energy rises.
            radial = np.minimum(radial, 1) / (1 + (np.array(RADII_MM) * megavolts / 1300) ** 1.6)
            spectrum = Spectrum(attenuation_per_mm=0.012 * megavolts**-0.43, width=1.1, softening=0.03)
            less = {name: round(0.4 * getattr(head, name), 5) for name in ("narrow_share", "wide_share")}
            head = head.model_copy(update=less)
        return BeamModel(
            name=energy,
            source=source,
            energy=energy,
            mlc=mlc,
            spectrum=spectrum,
            head=head,
            radial_fluence=tuple(radial),
            leaves=Leaves(transmission=0, gap_mm=0, tongue_mm=0),  # each MLC brings its own
        )

    def with_motorised_wedge(self, beam: BeamModel) -> BeamModel:
        files = {"wedge": read_scans(self.data / "scans/mcc/pymedphys_06MV_05x05_Wedge.mcc")}
        curves = [each.measured for each in curves_of(files, "6X", "agility", wedges={60: MOTORISED}).used]
        reference = WaterCurve((100, 100), 900, np.array([[100.0, 0, 0]]))
        words = " Its motorised wedge was fitted to one 50 mm field, and has a typical wedge factor of 0.265."
        beam = fit_wedge(beam, MOTORISED, 60, curves, 0.265, reference)
        return beam.model_copy(update={"source": beam.source + words})

    def agility_depth_doses(self, beam: BeamModel) -> Iterator[MeasuredCurve]:
        """Depth doses at SSD 900 mm, from tissue-phantom ratios and the beam's own phantom scatter."""
        table = np.loadtxt(self.data / "beams/agility-6mv/tpr.dat")
        sides_mm, depths_mm = table[0, 1:], table[1:, 0]
        ratios = RegularGridInterpolator((depths_mm, np.log(sides_mm)), table[1:, 1:])
        fields = {(side, side): 1.0 for side in sides_mm}
        phantom = OutputFactors(fields, 100, 900, phantom_only=True).calculated(beam)
        for side_mm in (30.0, 200.0, 300.0):
            scale = (900 + depths_mm) / SOURCE_AXIS_MM
            at = np.log(side_mm * scale)
            signal = ratios((depths_mm, at)) * np.interp(at, np.log(sides_mm), phantom) / scale**2
            points_mm = np.outer(depths_mm, [1, 0, 0])
            yield MeasuredCurve(WaterCurve((side_mm, side_mm), 900, points_mm), "depth_dose", signal)


def recipes(
    sources: Sources,
) -> Iterator[tuple[str, BeamModel, list[TankCurve], list[MeasuredCurve], OutputFactors | None]]:
    """Each beam's name, start, scans, further curves and factors. Later ones borrow from the saved earlier ones."""
    data, curves, varian = sources.data, sources.curves, "millennium120"
    start = sources.start(
        "6X",
        "agility",
        "Fitted to an Agility's tissue-phantom ratios, output factors and radial fluence in "
        "e0404/photonPencilBeamKernelCalc, and another Elekta's scans in pymedphys.",
    )
    small = "scans/mcc/pymedphys_06MV_05x05_Open.mcc", "scans/mcc/pymedphys_06MV_10x10.mcc"
    factors = OutputFactors(read_output_factors(data / "beams/agility-6mv/of.dat"), 100, 900)
    yield "elekta-6x", start, curves("6X", "agility", *small), [*sources.agility_depth_doses(start)], factors

    elekta = BeamModel.load(FOLDER / "elekta-6x")
    head = elekta.head.model_copy(update={"source_sigma_mm": _HEAD.source_sigma_mm})
    start = sources.start("6X", varian, f"Fitted to {COLE}.{BORROWED_HEAD}", head)
    paths: tuple[str, ...] = (
        "beams/truebeam-6mv/depth_doses.csv",
        "scans/omnipro_table_csv/cole_6MV_microdiamond.csv",
    )
    large = [each for each in curves("6X", varian, TRUEBEAM_DEPTH_DOSES) if each.field_mm[0] > 250]
    yield "varian-6x", start, curves("6X", varian, *paths) + large, [], None

    head = BeamModel.load(FOLDER / "varian-6x").head
    start = sources.start("10X", varian, f"Fitted to the tank set in LFetty/PyDoseRT.{BORROWED_HEAD}", head)
    paths = tuple(f"beams/varian-10mv/{name}.asc" for name in ("dd", "profiles", "diagonals"))
    factors = OutputFactors(read_output_factors(data / "beams/varian-10mv/field_factors.csv"), 100, 900, True)
    yield "varian-10x", start, curves("10X", varian, *paths), [], factors

    start = sources.start(
        "18X", varian, f"Fitted to a Clinac 21EX's scans in jrkerns/radpy.{BORROWED_HEAD}", head
    )
    yield "varian-18x", start, curves("18X", varian, "scans/rfb/radpy_Test1.rfb"), [], None

    words = "Fitted to one depth dose and the profiles of an IBA example file, which does not name its linac."
    start = sources.start("15X", varian, words + BORROWED_HEAD, BeamModel.load(FOLDER / "varian-18x").head)
    yield (
        "varian-15x",
        start,
        curves("15X", varian, "scans/rfa300_asc/fanzy_IBA_Example_ASCII_Format.asc"),
        [],
        None,
    )

    words = f"Fitted to depth doses from {COLE}, and another TrueBeam's profiles in tbezo/pymcc."
    start = sources.start("10FFF", varian, words + BORROWED_HEAD, head)
    scans = curves("10FFF", varian, TRUEBEAM_DEPTH_DOSES, "scans/mcc/pymcc_30x30FFFxy.mcc")
    yield "varian-10fff", start, scans, [], None

    words = (
        f"Fitted to depth doses from {COLE}. No profile was at hand: it is the 10FFF beam's, widened by 10/6."
    )
    widened = np.interp(
        np.array(RADII_MM) * 0.6, RADII_MM, BeamModel.load(FOLDER / "varian-10fff").radial_fluence
    )
    radial = tuple((widened * np.minimum(sources.flattened, 1)).round(4))
    start = sources.start("6FFF", varian, words + BORROWED_HEAD, head).model_copy(
        update={"radial_fluence": radial}
    )
    yield "varian-6fff", start, curves("6FFF", varian, TRUEBEAM_DEPTH_DOSES), [], None

    words = (
        "Elekta matches this beam's depth dose at 100 mm to the flattened beam's, so it was fitted to that depth dose "
        "in a 100 mm field, and to one unflattened 7 MV profile in kegge13/BistroMath, which does not name its linac."
    )
    start = sources.start("6FFF", "agility", words + BORROWED_HEAD, elekta.head)
    start = start.model_copy(update={"spectrum": elekta.spectrum.model_copy(update={"softening": 0.03})})
    matched = [each.measured for each in curves("6X", "agility", small[1]) if each.scan.kind == "depth_dose"]
    yield (
        "elekta-6fff",
        start,
        curves("7FFF", "agility", "scans/mcc/bistro_selftest28_FFF.mcc"),
        matched,
        None,
    )


def main(data: str, *names: str) -> None:
    sources = Sources(Path(data))
    for name, start, scans, further, factors in recipes(sources):
        if names and name not in names:
            continue
        beam = fit(start, [each.measured for each in scans] + further, factors)
        if name == "elekta-6x":
            beam = sources.with_motorised_wedge(beam)
        # Where one linac's jaws stood says nothing of another's, and one wide profile cannot show a focal spot.
        spot_mm = (start if name == "elekta-6fff" else beam).head.source_sigma_mm
        head = beam.head.model_copy(update={"jaw_offset_mm": (0.0, 0.0), "source_sigma_mm": spot_mm})
        beam.model_copy(update={"head": head}).save(FOLDER / name)
        worst: dict[str, float] = {}
        for agreement, _ in compare_curves(beam, scans):
            worst |= {key: round(max(error, worst.get(key, 0)), 2) for key, error in agreement.errors.items()}
        if factors:
            ratios = factors.calculated(beam) / list(factors.factors.values())
            worst["factor_percent"] = round(100 * float(np.abs(ratios / np.median(ratios) - 1).max()), 2)
        print(
            name,
            beam.head.jaw_offset_mm,
            f"{len(scans)} scans; worst errors, on the scans that were fitted:",
            worst,
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
