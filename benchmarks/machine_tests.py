"""Measures machine tests: accuracy on simulated images, sorting of patients' fields, and time against plain pylinac."""

import argparse
import io
import time
import warnings
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pylinac
from scipy import ndimage

from ml_engine.delivery.maps import fluence
from ml_engine.errors import InputError
from ml_engine.formats import read_plan
from ml_engine.formats.packing import zip_members
from ml_engine.formats.rtimage import MAX_IMAGE_BYTES
from ml_engine.machine_tests.analysis import analyse
from ml_engine.machine_tests.inspection import Files, Finding, inspect_files
from ml_engine.machine_tests.results import SEGMENTS, PicketFence, VmatTest, WinstonLutz
from ml_engine.machine_tests.sorting import sort_image
from ml_engine.simulation import machine_tests as simulated

PANELS = {0.784: (384, 512), 0.392: (768, 1024), 0.336: (1190, 1190)}  # aS500, aS1000 and aS1200


def random_imager(rng: np.random.Generator, pixels_mm: tuple[float, ...] = tuple(PANELS)) -> simulated.Imager:
    pixel_mm = float(rng.choice(pixels_mm))
    return simulated.Imager(
        pixel_mm=pixel_mm,
        shape=PANELS[pixel_mm],
        source_distance_mm=float(rng.choice([1000, 1080, 1400])),
        sag_mm=(rng.uniform(-1, 1), rng.uniform(-1, 1)),
        blur_mm=rng.uniform(0.5, 0.9),
        noise=rng.uniform(0.001, 0.01),
        seed=int(rng.integers(2**31)),
    )


def fence_misses_mm(rng: np.random.Generator, mlc: str) -> tuple[float, float]:
    """The largest miss over all pairs, in position and in gap, with one error of each kind."""
    moved, widened = 27 + 10 * (mlc == "agility") + rng.choice(4, 2, replace=False) * 2
    offset_mm, gap_mm = rng.uniform(-1, 1), rng.uniform(-0.7, 0.7)
    image = simulated.picket_fence(
        random_imager(rng, (0.392, 0.336) if mlc == "hd120" else tuple(PANELS)),
        mlc=mlc,
        offsets_mm={moved: offset_mm},
        gaps_mm={widened: gap_mm},
        collimator_deg=float(rng.choice([0, 90, 270, 30])),
        pickets_mm=list(rng.choice([15, 20, 25]) * (np.arange(rng.integers(5, 8)) - 3.0)),
        gap_mm=rng.uniform(2, 6),
        jaws_mm=(-80, 80),
    )
    fence = analyse("picket_fence", [image], mlc=mlc, draw=False).measured
    assert isinstance(fence, PicketFence) and not fence.lost_pairs
    return (
        max(abs(one.offset_mm - offset_mm * (one.pair + 1 == moved)) for one in fence.leaves),
        max(abs(one.gap_mm - gap_mm * (one.pair + 1 == widened)) for one in fence.leaves),
    )


def ball_miss_mm(rng: np.random.Generator) -> float:
    ball_mm = rng.uniform(-2, 2, 3)
    images = simulated.winston_lutz(
        random_imager(rng), ball_mm=list(ball_mm), field_mm=rng.uniform(18, 40), diameter_mm=rng.uniform(5, 8)
    )
    found = analyse("winston_lutz", images, draw=False).measured
    assert isinstance(found, WinstonLutz) and found.ball_position_mm
    return float(np.linalg.norm(found.ball_position_mm - ball_mm))


def segment_miss_percent(rng: np.random.Generator) -> float:
    test = list(SEGMENTS)[rng.integers(2)]
    doses = 100 + rng.uniform(-3, 3, SEGMENTS[test])
    images = simulated.vmat_test(test, random_imager(rng), errors_percent=dict(enumerate(doses - 100, 1)))
    found = analyse(test, images, draw=False).measured
    assert isinstance(found, VmatTest)
    deviations = [one.deviation_percent for one in found.segments]
    return float(np.abs(100 * doses / doses.mean() - 100 - deviations).max())


def report_accuracy(count: int, seed: int) -> None:
    rng = np.random.default_rng(seed)
    print(f"Simulated images, {count} tests in each row: the median and the largest miss")
    misses: dict[str, list[float] | np.ndarray] = {}
    for mlc in ("millennium120", "hd120", "agility"):
        both = np.transpose([fence_misses_mm(rng, mlc) for _ in range(count)])
        misses[f"{mlc}, position (mm)"], misses[f"{mlc}, gap (mm)"] = both
    misses["ball in 3D (mm)"] = [ball_miss_mm(rng) for _ in range(count)]
    misses["segment (%)"] = [segment_miss_percent(rng) for _ in range(count)]
    for name, values in misses.items():
        print(f"  {name}: {np.median(values):.3f}, {np.max(values):.3f}")


def report_patients(data: Path) -> None:
    """Each image is simulated from the fluence of a real plan's beam."""
    found: dict[str, Counter[str]] = {"without": Counter(), "with": Counter()}
    for path in sorted(data.glob("plans/*.dcm")):
        try:
            plan = read_plan(path)
        except InputError:
            continue
        imager = simulated.Imager(plan_uid=plan.uid, pixel_mm=0.8)
        for beam in plan.beams:
            dose = ndimage.gaussian_filter(fluence(beam.delivery, 0.8).values, 1.2)
            image = imager.write(dose, beam.name[:16], ReferencedBeamNumber=beam.number)
            found["without"][sort_image(image).content] += 1
            found["with"][sort_image(image, plan).content] += 1
    for case, counts in found.items():
        print(f"Patients' fields, sorted {case} their plans: {dict(counts)}")


def by_plain_pylinac(finding: Finding, files: Files) -> None:
    """With its defaults, and told what each image is."""
    streams = [io.BytesIO(files[name]()) for name in finding.files]
    kinds = {
        "dose_rate_gantry_speed": pylinac.DRGS,
        "leaf_speed": pylinac.DRMLC,
        "winston_lutz": pylinac.WinstonLutz,
    }
    test = pylinac.PicketFence(streams[0]) if finding.test == "picket_fence" else kinds[finding.test](streams)
    test.analyze()
    test.results_data()


def seconds(work: Callable[[], object]) -> np.ndarray:
    start = np.array([time.perf_counter(), time.process_time()])
    work()
    return np.array([time.perf_counter(), time.process_time()]) - start


def report_times(data: Path) -> None:
    """The real month with one Winston-Lutz set. Imports are left out on both sides."""
    zips = [data / "machine-qa" / f"{name}.zip" for name in ("truebeam-month", "winston-lutz-centred")]
    contents = [read() for path in zips for _, read in zip_members(path, MAX_IMAGE_BYTES)]
    files = {str(place): one.__bytes__ for place, one in enumerate(contents)}
    tests = [one for one in inspect_files(files) if one.analysis]
    with warnings.catch_warnings(action="ignore"):
        plain = sum(seconds(lambda one=one: by_plain_pylinac(one, files)) for one in tests)  # type: ignore[misc]
    rows = {
        "plain pylinac, told what each is": np.asarray(plain),
        "sorted and analysed": seconds(lambda: list(inspect_files(files))),
        "with pictures": seconds(lambda: list(inspect_files(files, draw=True))),
    }
    print(f"{len(files)} real images, {len(tests)} tests")
    for name, (wall_s, cpu_s) in rows.items():
        print(
            f"  {name}: {wall_s:.1f} s, {cpu_s:.1f} CPU s, {cpu_s / np.asarray(plain)[1]:.2f} times pylinac's"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="the folder of real files")
    parser.add_argument("--count", type=int, default=20, help="simulated tests of each kind")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.data:
        report_times(args.data)
        report_patients(args.data)
    if args.count:
        report_accuracy(args.count, args.seed)


if __name__ == "__main__":
    main()
