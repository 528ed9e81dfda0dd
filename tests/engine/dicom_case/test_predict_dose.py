import json
import sys

import numpy as np
import pydicom
import pytest

from ml_engine.beams.shipped import shipped_beam
from ml_engine.formats.case_archive import write_case
from ml_engine.planning.fields import Field
from ml_engine.planning.goals import goal_costs
from ml_engine.simulation.case_files import CaseExport, zipped
from ml_engine.voltron.predict import PredictedDose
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
    assert "defaults" not in str(report["notes"])  # the archive states every goal
    assert np.load("c.npz")["dose_gy"][phantom.target_mask].mean() == pytest.approx(30, abs=3)


@pytest.fixture
def predicted(command, phantom, tmp_path, monkeypatch):
    """The command's report, with a quick stand-in for the physics: more fields and arcs give a more even dose."""
    (tmp_path / "case.npz").write_bytes(write_case(phantom))

    def predict(case, fields, model, progress, equipment):
        spread_gy = 8 / sum(1 + field.arc_deg / 90 for field in fields)
        dose_gy = np.where(case.patient_mask, 21, 0).astype(np.float32)
        dose_gy[case.target_mask] = np.linspace(
            60 - spread_gy / 2, 60 + spread_gy / 2, case.target_mask.sum()
        )
        beams = tuple({equipment.beam_for(field.energy).name for field in fields})
        return PredictedDose(dose_gy, fields, model.card.name, [], {}, 2.0 * case.target_mask, beams, ())

    monkeypatch.setattr("ml_engine.voltron.predict.predict", predict)

    def run(*arguments):
        (report,) = json.loads(command("case.npz", *arguments, "--out", "a.npz", "--json")[1])
        return report

    return run


def test_the_ranking_the_figures_and_the_file_are_of_one_dose(predicted, phantom):
    goals = ("--goal", "Cord: Dmean < 30 Gy", "--goal", "Liver: V20 < 30%")
    report = predicted("--gantry", "180", "--gantry", "270:90@10", *goals)
    assert [each["notation"] for each in report["ranking"]] == ["270:90@10", "180"]
    assert [each["predicted"]["PTV"]["d95_gy"] for each in report["ranking"]] == pytest.approx(
        [60] * 2, abs=0.01
    )
    assert [each["status"] for each in report["goals"]] == ["met", "not assessable"]
    saved = np.load("a.npz")
    assert (saved["fields"], saved["scale_factor"]) == (report["notation"], report["scale_factor"])
    assert sum(goal_costs(phantom, saved["dose_gy"])) == pytest.approx(report["cost"])
    assert saved["dose_gy"][phantom.structures[1].mask].mean() == pytest.approx(
        report["goals"][0]["value"], abs=0.01
    )
    spread_gy = report["structures"][0]["predicted"]["disagreement"]["mean_gy"]
    assert [spread_gy, saved["spread_gy"].max()] == pytest.approx([2 * report["scale_factor"]] * 2)
    assert report.keys() == predicted("--gantry", "?").keys()


def test_one_geometry_is_scaled_only_to_a_stated_coverage(predicted):
    assert predicted("--gantry", "C5")["scale_factor"] == 1
    asked = ("--gantry", "C5", "--goal", "PTV: D95% >= 60 Gy")
    unscaled, unscaled_gy = predicted(*asked, "--no-normalise"), np.load("a.npz")["dose_gy"]
    scaled = predicted(*asked)
    assert unscaled["scale_factor"] == 1 != scaled["scale_factor"]
    assert np.allclose(np.load("a.npz")["dose_gy"], unscaled_gy * scaled["scale_factor"])
    assert scaled["coverage"]["unscaled_gy"] == unscaled["structures"][0]["predicted"]["d95_gy"]


def test_the_linacs_own_beam_is_used_and_never_passed_over(predicted, tmp_path):
    shipped_beam("10FFF", "hd120").model_copy(update={"name": "Ours"}).save(tmp_path / "beam")
    assert predicted("--gantry", "0", "--beam", "beam")["beams"] == ["Ours"]
    assert "is for 10FFF on hd120" in predicted("--gantry", "0", "--beam", "beam", "--energy", "6")["error"]
    assert predicted("--gantry", "0/6FFF", "--mlc", "Agility")["beams"] == ["Generic Elekta 6FFF, Agility"]


def test_a_suggestion_is_ranked_with_the_given_geometry(predicted, monkeypatch):
    def search(case, count, arcs, *_):
        return tuple(Field(100.0 * number, 90.0 * arcs) for number in range(count))

    monkeypatch.setattr("ml_engine.voltron.search.suggest_geometry", search)
    report = predicted("--suggest", "2", "--arcs", "--gantry", "180")
    assert [each["geometry"] for each in report["ranking"]] == ["2 arcs", "1 beam"]
    assert predicted("--suggest", "3")["gantry_deg"] == [0, 100, 200]


def test_the_real_breast_boost_needs_only_its_target_named(command, predicted, real_data):
    case = real_data / "dose/planned/eclipse_breast_imrt.zip"
    (report,) = json.loads(
        command(
            case, "--prescription", "Tumor Bed Block=14", "--template", "breast", "--out", "a.dcm", "--json"
        )[1]
    )
    assert [each["name"] for each in report["structures"] if each["role"] == "target"] == ["Tumor Bed Block"]
    assert any("not meant for a prescription of 14 Gy in 7 fractions" in note for note in report["notes"])
    assert report["notation"] == "0/6X 56/6X 150/10X 327/10X"


def test_a_template_sets_goals_and_warns_and_a_site_does_not(predicted):
    report = predicted("--gantry", "C3", "--template", "lung", "--prescription", "P*=50", "--no-normalise")
    assert ("Cord", "D0.03cc < 50 Gy", "met") in [
        (g["structure"], g["goal"], g["status"]) for g in report["goals"]
    ]
    assert "not meant for a prescription of 50 Gy" in report["notes"][0]
    report = predicted("--gantry", "C3", "--site", "lung")
    assert (report["goals"], report["scale_factor"]) == ([], 1)
    assert "no model of its own" in report["notes"][0]


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("--gantry C0 --out a.npz", "no single prescription for PTV60"),
        ("--prescription 60 --out a.npz", "give --gantry"),
        ("--gantry C0 --prescription 6000 --out a.npz", "up to 200 Gy"),
        ("--gantry C0 --prescription Liver=60 --out a.npz", "no structure is named 'Liver'"),
        ("--gantry C0 --ignore PTV60 --out a.npz", "no target was recognised"),
        ("--gantry 51,4 --prescription 60 --out a.npz", "may be one number or two"),
        ("--gantry 0at(0;0;300) --prescription 60 --out a.npz", "outside the CT"),
        ("--gantry C0 --arcs --out a.npz", "--arcs goes with --suggest"),
        ("--gantry C0 --template liver --out a.npz", "no such template"),
        ("--gantry C0 --site liver --out a.npz", "--site takes head-and-neck or general"),
        ("--gantry C0 --goal PTV60:V85<30% --out a.npz", "V85Gy or V85%"),
        ("--gantry C0 --goals none.txt --out a.npz", "none.txt: No such file"),
        ("--gantry C0 --energy 6E --out a.npz", "not a photon energy"),
        ("--gantry C0 --beam . --out a.npz", "not a beam model's folder"),
        ("--suggest 0 --prescription 60 --out a.npz", "not 0"),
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
