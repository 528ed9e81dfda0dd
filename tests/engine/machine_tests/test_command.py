"""``inspect_images``, on simulated files and on real ones."""

import hashlib
import json
from argparse import ArgumentParser
from collections import Counter

import numpy as np
import pytest

from ml_engine.formats.packing import zip_members
from ml_engine.simulation.machine_tests import picket_fence, vmat_test, winston_lutz
from qaplatform.commands import inspect_images


@pytest.fixture
def inspect(capsys):
    def run(*arguments):
        inspect_images.add_arguments(parser := ArgumentParser())
        status = inspect_images.run(parser.parse_args(list(map(str, arguments))))
        out, err = capsys.readouterr()
        return status, json.loads(out) if "--json" in arguments else out, err

    return run


def test_a_bad_file_does_not_stop_the_others(inspect, tmp_path):
    images = [picket_fence(offsets_mm={30: 0.6}), *vmat_test("leaf_speed"), *winston_lutz(field_mm=16)]
    for place, data in enumerate([*images, images[0][:5000]]):
        (tmp_path / f"{place}.dcm").write_bytes(data)
    (tmp_path / "notes.txt").write_text("Monthly")
    status, reports, err = inspect(tmp_path, tmp_path / "gone.dcm", "--json", "--pictures", tmp_path / "out")
    assert status == 1 and "7.dcm: the DICOM file is cut short" in err and "gone.dcm: No such file" in err
    verdicts = Counter((one["test"], one["passed"]) for one in reports)
    assert verdicts == {
        ("unknown", None): 2,
        ("picket_fence", False): 1,
        ("leaf_speed", True): 1,
        ("winston_lutz", True): 1,
    }
    assert [path.read_bytes()[8:12] for path in (tmp_path / "out").iterdir()] == [b"WEBP"] * 3


def test_a_failed_test_is_in_the_output_and_not_in_the_status(inspect, tmp_path):
    (path := tmp_path / "a").write_bytes(picket_fence(mlc="agility", offsets_mm={30: 0.6}))
    status, out, _ = inspect(path, "--mlc", "Agility")
    assert status == 0 and "FAILED" in out and "Pair 51 reads 0.60 mm out of place" in out
    assert inspect(path, "--mlc", "other", "--json")[:2] == (1, [])


def test_the_real_month_under_meaningless_names(inspect, real_data, tmp_path):
    names = {}
    for name, read in zip_members(real_data / "machine-qa/truebeam-month.zip", 2**22):
        (path := tmp_path / hashlib.sha256(name.encode()).hexdigest()[:8]).write_bytes(read())
        names[str(path)] = name[-10:-4]  # the time
    status, reports, _ = inspect(tmp_path, "--mlc", "millennium120", "--json")
    assert status == 0
    assert [(one["test"], one["passed"], *map(names.get, one["files"])) for one in reports] == [
        *(("picket_fence", True, time) for time in ("125924", "130005", "130055", "130137", "130221")),
        ("dose_rate_gantry_speed", False, "130432", "130551"),
        ("leaf_speed", True, "130719", "130808"),
        ("unknown", None, "130847"),
    ]
    # Plain pylinac reads 1.52% with its segments at the same places.
    assert reports[5]["values"]["mean_deviation_percent"] == pytest.approx(1.52, abs=0.02)


def test_the_real_fences_and_balls(inspect, real_data):
    zips = [path for path in (real_data / "machine-qa").glob("*.zip") if "month" not in path.name]
    _, (error, centred, moved, elekta), _ = inspect(*zips, "--json")
    assert [one["passed"] for one in (error, centred, moved, elekta)] == [False, True, False, True]
    assert error["values"]["failed_pairs"] == [30, 35] and elekta["values"]["pairs"] == 40
    move_mm = np.subtract(*(one["values"]["ball_position_mm"] for one in (moved, centred)))
    assert move_mm == pytest.approx([3, 0, 0], abs=0.3)
