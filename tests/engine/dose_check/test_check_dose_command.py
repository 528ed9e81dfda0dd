import json
from argparse import ArgumentParser
from datetime import UTC, datetime, timedelta

import numpy as np
import pydicom
import pytest

from ml_engine.beams.shipped import shipped_beam
from ml_engine.simulation.case_files import zipped
from ml_engine.simulation.dose_case import simulate_case
from ml_engine.simulation.linac import Faults, deliver
from ml_engine.simulation.log_files import dynalog_files, save, trajectory_files
from qaplatform.commands import check_dose

AT = datetime(2026, 3, 2, tzinfo=UTC)


@pytest.fixture
def run(capsys):
    def run(*arguments):
        check_dose.add_arguments(parser := ArgumentParser())
        status = check_dose.run(parser.parse_args(list(map(str, arguments))))
        out, err = capsys.readouterr()
        return status, json.loads(out) if "--json" in arguments else out, err

    return run


@pytest.fixture
def folder(case, tmp_path):
    save(tmp_path / "case", case.files)
    return tmp_path / "case"


def test_a_failed_check_is_a_verdict_and_no_error(run, tmp_path):
    (tmp_path / "case.zip").write_bytes(zipped(simulate_case(fault="high").files))
    shipped_beam("6X", "millennium120").save(tmp_path / "beam")
    (tmp_path / "goals.txt").write_text("PTV: D95% >= 12 Gy")
    status, report, _ = run(tmp_path / "case.zip", "--json")
    assert (status, report["verdict"], report["delivered"]) == (0, "unverified", None)
    assert report["target_difference_percent"] == pytest.approx(-4.76, abs=0.05)
    assert report["structures"][0]["mean_gy"] == pytest.approx(10 / 1.05, abs=0.03)
    assert "shipped beam" in report["notes"][0] and len(report["beams"]) == 4
    status, out, _ = run(
        tmp_path / "case.zip", "--beam", tmp_path / "beam", "--goals", tmp_path / "goals.txt"
    )
    assert status == 0 and out.startswith("ACTION. The recalculated mean dose of “PTV” is 4.8% below")
    assert "MISSED" in out


def test_the_written_dose_lies_on_the_planned_one_and_cannot_pass_for_it(run, tmp_path):
    save(folder := tmp_path / "case", simulate_case(position="FFP").files)
    planned = pydicom.dcmread(folder / "RD.dcm")
    status, _, err = run(folder, "--out", folder / "RD.dcm")
    assert status == 1 and "RD.dcm: it is a DICOM file that this command did not write" in err
    (folder / "RD.dcm").unlink()
    for _ in range(2):  # the second time, its own dose is in the folder
        status, report, _ = run(folder, "--out", folder / "out.dcm", "--json")
        assert (status, report["gamma_pass_rate"], report["target_difference_percent"]) == (0, None, None)
    written = pydicom.dcmread(folder / "out.dcm")
    assert (
        "NOT FOR TREATMENT" in written.DoseComment
        and written.FrameOfReferenceUID == planned.FrameOfReferenceUID
    )

    def peak_and_centre(dose):
        gy = dose.pixel_array * dose.DoseGridScaling
        return gy.max(), *(np.argwhere(gy > 8).mean(axis=0)[::-1] * 2.5 + dose.ImagePositionPatient)

    assert peak_and_centre(written) == pytest.approx(peak_and_centre(planned), abs=0.02)


def test_a_ct_calibration_changes_the_dose(run, folder, tmp_path):
    (table := tmp_path / "dense.csv").write_text("HU,density\n-1000,0\n0,1.05\n1000,1.6\n")
    _, report, _ = run(folder, "--ct-calibration", table, "--json")
    assert report["calibration"] == "dense.csv" and -1.5 < report["target_difference_percent"] < -0.3


def test_a_case_without_structures_or_without_a_ct(run, folder):
    (folder / "RS.dcm").unlink()
    _, report, _ = run(folder, "--json")
    assert report["gamma_pass_rate"] == 100 and report["structures"][0]["name"] == "Above half the maximum"
    status, report, _ = run(folder / "RP.dcm", "--json")
    assert (status, report["verdict"], report["in_water"]) == (0, "not_compared", True)


def test_logs_of_two_days_with_a_bad_file_among_them(run, case, folder, tmp_path):
    rng, files = np.random.default_rng(0), {"bad.bin": b"nonsense"}
    fields = [deliver(beam, rng, Faults(mu_scale=1.03)) for beam in case.plan.beams]
    files |= trajectory_files(case.plan, fields, AT)
    files |= trajectory_files(case.plan, fields[:1], AT + timedelta(days=1))
    status, report, err = run(folder, "--log", *save(tmp_path / "logs", files), "--json")
    assert status == 1 and report["error"].startswith("bad.bin: ") and report["error"] in err
    delivered = report["delivered"]
    assert delivered["target_change_percent"] == pytest.approx(3, abs=0.05)
    assert [each["change"]["mean_percent"] for each in delivered["fractions"]] == pytest.approx(
        [3, -73], abs=2
    )
    assert delivered["fractions_given"] == 2


def test_both_banks_of_a_dynalog_are_one_delivery(run, case, folder, tmp_path):
    field = deliver(case.plan.beams[0], np.random.default_rng(0))
    status, out, _ = run(folder, "--log", *save(tmp_path / "logs", dynalog_files(case.plan, field, AT)))
    assert status == 0 and "Beam 2, which has no log and counts as missed" in out
    assert abs(float(out.split("mean dose by ")[-1].split("%")[0])) < 0.5


def test_bad_input_is_named_in_one_line(run, folder, tmp_path):
    shipped_beam("10X", "millennium120").save(tmp_path / "ten")
    (tmp_path / "goals.txt").write_text("")
    (tmp_path / "table.txt").write_text("0 0\n1000 1\n2000 1.5")

    def error(*arguments):
        status, report, err = run(*arguments, "--json")
        assert status == 1 and report["gamma_pass_rate"] is None and err.splitlines()[-1] == report["error"]
        return report["error"]

    assert error(tmp_path / "gone.zip") == "gone.zip: No such file or directory"
    assert error(folder / "RS.dcm").startswith("RS.dcm: not an RT Plan")
    assert error(folder, "--beam", folder).startswith("case: it is not a beam model's folder")
    assert "fits none of the plan's beams" in error(folder, "--beam", tmp_path / "ten")
    assert error(folder, "--ct-calibration", tmp_path / "table.txt").startswith(
        "table.txt: The table gives water"
    )
    status, _, err = run(folder / "RP.dcm", "--goals", goals := tmp_path / "goals.txt", "--out", goals)
    assert status == 1 and "goals.txt: it is one of the files to read" in err
    (folder / "CT.020.dcm").unlink()
    assert error(folder) == "case: the CT lacks 1 of the 41 slices of its structure set"
