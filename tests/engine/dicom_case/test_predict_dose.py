import json
import sys

import numpy as np
import pydicom
import pytest

from ml_engine.formats.case_archive import write_case
from ml_engine.simulation.case_files import CaseExport, zipped
from qaplatform.cli import main


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["qaplatform", "predict_dose", *map(str, arguments)])
        return main(), *capsys.readouterr()

    return run


def test_folder_zip_and_archive_give_one_dose_in_either_format(command, phantom, files, tmp_path):
    (tmp_path / "case/ct").mkdir(parents=True)
    for name, data in files.items():
        (tmp_path / "case/ct" / name).write_bytes(data)
    (tmp_path / "prone.zip").write_bytes(zipped(CaseExport(phantom, position="HFP").files()))
    (tmp_path / "case.npz").write_bytes(write_case(phantom))

    status, said, _ = command("case", "--limit", "body=27:100", "--out", "a.dcm")
    assert status == 0
    assert "prescription 60 Gy (stated by the RT Plan)" in said
    assert "not for treatment" in said
    assert command("prone.zip", "--gantry", "C0", "--limit", "BODY=27:100", "--out", "b.npz")[0] == 0
    (report,) = json.loads(command("case.npz", "--gantry", "288,0,144,72,216", "--out", "c.npz", "--json")[1])
    assert report["structures"][0]["predicted"]["mean_gy"] == pytest.approx(60, abs=6)

    dose_gy, written = np.load("c.npz")["dose_gy"], pydicom.dcmread("a.dcm")
    assert abs(written.pixel_array * float(written.DoseGridScaling) - dose_gy).max() < 0.1
    assert abs(np.load("b.npz")["dose_gy"][:, ::-1, ::-1] - dose_gy).max() < 0.1
    _, said, _ = command(
        "case.npz", "--gantry", "0,90", "--prescription", "30", "--default-goals", "--out", "c.npz"
    )
    assert "limit 19.5 Gy (the default)" in said
    assert "so defaults were used" in said
    assert not report["notes"]  # the archive states every goal
    assert np.load("c.npz")["dose_gy"][phantom.target_mask].mean() == pytest.approx(30, abs=3)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("--gantry C0 --out a.npz", "no single prescription for PTV60"),
        ("--prescription 60 --out a.npz", "give --gantry"),
        ("--gantry C0 --prescription 6000 --out a.npz", "up to 200 Gy"),
        ("--gantry C0 --prescription Liver=60 --out a.npz", "no structure is named 'Liver'"),
        ("--gantry C0 --ignore PTV60 --out a.npz", "no target was recognised"),
        ("--gantry 0,1,2,3,4,5,6,7,8,9 --prescription 60 --out a.npz", "not 10"),
        ("--gantry C0 --prescription 60 --out a.txt", ".dcm or .npz"),
        ("--gantry C0 --prescription 60 --out RP.dcm", "not overwritten"),
    ],
)
def test_refusals_are_one_line_and_write_nothing(command, files, edited, tmp_path, arguments, reason):
    (tmp_path / "RP.dcm").write_bytes(plan := files.pop("RP.dcm"))
    files["RS.dcm"] = edited(
        files["RS.dcm"], lambda d: setattr(d.StructureSetROISequence[0], "ROIName", "PTV60")
    )
    (tmp_path / "case.zip").write_bytes(zipped(files))
    status, said, error = command("case.zip", *arguments.split())
    assert (status, said, error.count("\n")) == (1, "", 1)
    assert error.startswith("case.zip: ")
    assert reason in error
    assert (len(list(tmp_path.iterdir())), (tmp_path / "RP.dcm").read_bytes()) == (2, plan)


def test_tg119_gives_the_same_dose_from_dicom_and_from_its_archive(command, real_data):
    goals = ("--limit", "Core=25", "--limit", "BODY=30:100")  # the archive's, which DICOM does not carry
    assert command(real_data / "dose/dicom/tg119", "--gantry", "C5", *goals, "--out", "a.npz")[0] == 0
    assert command(real_data / "dose/test/TG119.npz", "--gantry", "C5", "--out", "b.npz")[0] == 0
    assert np.array_equal(np.load("a.npz")["dose_gy"], np.load("b.npz")["dose_gy"])
