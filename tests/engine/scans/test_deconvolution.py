import json
import subprocess
import sys
from argparse import ArgumentParser
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.interpolate import make_smoothing_spline

from benchmarks.deconvolution_accuracy import DETECTORS, real_pairs, shipped, simulated
from ml_engine.bundles import Bundle
from ml_engine.deconvolution import classical, clinic, evaluate, paper, train
from ml_engine.deconvolution.inputs import PAPER, Design, smooth, windows
from ml_engine.deconvolution.model import SHIPPED_CHAMBERS, Model
from ml_engine.deconvolution.pairs import Pair, fit_response
from ml_engine.deconvolution.predict import deconvolve, sharpen
from ml_engine.dose.water import WaterCurve, relative_doses
from ml_engine.errors import InputError
from ml_engine.formats.scans import BeamScan, read_scans, write_scans
from ml_engine.profiles.detectors import DetectorSpec
from ml_engine.profiles.metrics import profile_metrics
from ml_engine.profiles.response import Response
from ml_engine.simulation.beam_profiles import beam_profile, random_beam
from ml_engine.simulation.scans import SimulatedLinac, Tank, depth_dose, profile
from qaplatform.commands import deconvolve as command

CC13 = DETECTORS["IBA CC13"]
RESPONSE = Response.of(CC13)


def scan(field_mm=100, response=RESPONSE, step_mm=1.0, linac=SimulatedLinac(), depth_mm=100, **facts):  # noqa: B008
    return profile(linac, field_mm, depth_mm, response, Tank(step_mm), np.random.default_rng(1), **facts)


def penumbra_error_mm(result, field_mm, linac=SimulatedLinac()):  # noqa: B008
    truth = profile(linac, field_mm, 100, None, Tank(0.2, 0, 0), np.random.default_rng(0))
    return profile_metrics(result).penumbra_mm - profile_metrics(truth).penumbra_mm


def test_the_spline_is_scipys():
    measured = scan()
    x_mm = np.sort(measured.position_mm + np.random.default_rng(0).uniform(-0.3, 0.3, len(measured.signal)))
    expected = make_smoothing_spline(x_mm, measured.signal, w=np.gradient(x_mm), lam=0.6**4)
    assert smooth(replace(measured, position_mm=x_mm), 0.6)(x_mm[:-1] + 0.2) == pytest.approx(
        expected(x_mm[:-1] + 0.2)
    )


@pytest.mark.parametrize("design", [Design(), PAPER])
def test_numpy_and_the_jacobian_agree_with_torch(design):
    network, measured = train.new_network(design), scan(20)
    model = train.to_model(
        network, design, "x", RESPONSE, shipped(CC13.name).ranges, name="x", simulated=True
    )
    found = windows(smooth(measured, 0.6), 100, measured.position_mm, design)
    views = torch.tensor(found.views).float()
    outputs = network(views)
    applied = model.apply(smooth(measured, 0.6), 100, measured.position_mm)
    assert applied == pytest.approx(found.base + found.scale * outputs.detach().numpy(), abs=1e-3)
    gradient = torch.cat(
        [part.flatten() for part in torch.autograd.grad(outputs[30], list(network.parameters()))]
    )
    assert torch.allclose(network.jacobian(views)[30], gradient, atol=1e-5)


@pytest.mark.parametrize("name", SHIPPED_CHAMBERS)
def test_shipped_models_cover_half_a_centimetre_to_forty(name):
    model, detector = shipped(name), DETECTORS[name]
    assert model.bundle.card.simulated
    for field_mm in (5, 10, 40, 150, 400):
        outcome = deconvolve(scan(field_mm, Response.of(detector), 0.5), detector, model)
        assert outcome.skipped is None and "simulated" in outcome.scan.corrected
        assert abs(penumbra_error_mm(outcome.scan, field_mm)) < 0.35


@pytest.mark.parametrize(
    ("linac", "step_mm"),
    [
        (SimulatedLinac(10, fff=True), 1),
        (SimulatedLinac(slope_per_mm=0.006), 1),
        (SimulatedLinac(), 2),
        (SimulatedLinac(), 3.3),
    ],
)
def test_fff_wedged_and_coarse_scans(linac, step_mm):
    outcome = deconvolve(scan(200, step_mm=step_mm, linac=linac), CC13, shipped(CC13.name))
    assert abs(penumbra_error_mm(outcome.scan, 200, linac)) < 0.4


def test_the_result_follows_a_change_of_gain_and_direction():
    measured, model = scan(linac=SimulatedLinac(slope_per_mm=0.003)), shipped(CC13.name)
    turned = replace(measured, signal=1e-9 * measured.signal[::-1])
    assert 1e9 * sharpen(turned, model).signal[::-1] == pytest.approx(
        sharpen(measured, model).signal, abs=1e-4
    )


def spiked():
    measured = scan()
    return replace(measured, signal=measured.signal + 8 * (measured.position_mm == 20))


@pytest.mark.parametrize(
    ("measured", "reason"),
    [
        (depth_dose(SimulatedLinac(), 100, Tank(), np.random.default_rng(0)), "a depth dose"),
        (scan(corrected="earlier"), "already corrected"),
        (scan(processing=("smoothed",)), "already corrected in the scanning software"),
        (scan(detector_class="diode"), "not from an ion chamber"),
        (scan(step_mm=4), "too coarsely sampled"),
        (scan(10, step_mm=3), "too coarsely sampled"),
        (scan(medium="air"), "scanned in air"),
        (scan(collimator_deg=45.0), "edges are oblique"),
        (replace(scan(), position_mm=scan().position_mm[90:], signal=scan().signal[90:]), "partial"),
        (replace(scan(), position_mm=scan().position_mm[30:], signal=scan().signal[30:]), "partial"),
        (scan(3), "outside the model's range: field size"),
        (replace(scan(2), field_mm=None), "outside the model's range: the field is only"),
        (scan(depth_mm=400), "outside the model's range: depth"),
        (replace(scan(), radiation="electrons"), "an electron beam"),
        (scan(axis="diagonal"), "a diagonal"),
        (scan(20, None, depth_mm=15), "sharper than this chamber can measure"),
        (spiked(), "failed its check"),
        (scan(300, Response.with_sigma(1.3, 2.2), linac=SimulatedLinac(10, fff=True)), "overshoots"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_scan_is_left_alone_with_the_reason(measured, reason):
    outcome = deconvolve(measured, CC13, shipped(CC13.name))
    assert reason in outcome.skipped and outcome.scan is measured


@pytest.mark.parametrize("method", classical.METHODS.values())
def test_classical_methods_remove_most_of_the_blur(method):
    assert penumbra_error_mm(scan(), 100) > 2.5
    assert abs(penumbra_error_mm(method(scan(), 2.36), 100)) < 0.7


@pytest.mark.parametrize(
    ("name", "published"), [("SNC 125c", 99.58), ("PTW 31021", 99.83), ("PTW 31022", 96.36)]
)
def test_the_papers_network_reaches_its_figures_on_simulated_scans(name, published):
    found = simulated(name, compare=False)
    assert found["same linac"]["measured"]["gamma_percent"] < 93
    assert found["same linac"]["paper's network"]["gamma_percent"] >= published
    assert found["another linac"]["paper's network"]["gamma_percent"] >= 95


def test_the_sweep_keeps_its_best_network():
    pairs = paper.simulate_pairs(RESPONSE, (10, 20), (50, 100), np.random.default_rng(0))
    model, trials = paper.sweep(CC13, pairs[::2], pairs[1::2], True, inputs=(1, 9), hidden=(10,))
    assert model.design.inputs == 9 and trials[1].gamma_percent > trials[0].gamma_percent


def test_a_model_is_built_from_a_diameter():
    detector = DetectorSpec("New", "chamber", 3.5)
    model = Model.from_bundle(
        Bundle.from_files(train.train_simulated(detector, linacs=150, steps=40).bundle.to_files())
    )
    assert abs(penumbra_error_mm(deconvolve(scan(50, Response.of(detector)), detector, model).scan, 50)) < 0.3
    with pytest.raises(InputError, match="cavity diameter"):
        train.train_simulated(DetectorSpec("Plane", "chamber", 30))


def test_a_clinic_model_learns_a_chamber_that_differs_from_the_catalogue():
    true = Response.with_sigma(2.65, 3.4, 0.5)
    pairs = paper.simulate_pairs(
        true, (20, 50, 100), (50, 200), np.random.default_rng(0), SimulatedLinac(), Tank()
    )
    pairs = [Pair(p.chamber, replace(p.reference, position_mm=p.reference.position_mm + 1.3)) for p in pairs]
    assert fit_response(pairs, RESPONSE)[0].sigma_mm == pytest.approx(2.65, abs=0.03)
    model = clinic.train_clinic(shipped(CC13.name), pairs, linacs=60, steps=12)
    card = model.bundle.card
    assert card.data["held_out_fields_mm"] == [[20], [50], [100]] and not card.simulated
    assert card.metrics["methods"]["network"]["penumbra_error_mm"] < 0.2
    assert card.metrics["methods"]["simulated model"]["penumbra_error_mm"] > 0.5
    assert "field size 200" in deconvolve(scan(200), CC13, model).skipped
    with pytest.raises(InputError, match="3 field sizes"):
        clinic.train_clinic(model, pairs[:4])
    with pytest.raises(InputError, match="widths differ"):
        clinic.train_clinic(model, [Pair(pairs[0].chamber, pairs[2].reference)])
    with pytest.raises(InputError, match="do not look like this chamber"):
        clinic.refine(model, [Pair(pair.reference, pair.chamber) for pair in pairs])


@pytest.mark.parametrize("reference", ["microdiamond", "diode"])
def test_no_real_field_size_is_left_worse(real_data, reference):
    scores, pairs = [], real_pairs(real_data, reference)
    assert len(pairs) == {"microdiamond": 25, "diode": 15}[reference]
    for pair in pairs:
        outcome = deconvolve(pair.chamber, CC13, shipped(CC13.name))
        assert outcome.skipped is None
        scores += [
            evaluate.score("measured", pair, pair.chamber),
            evaluate.score("network", pair, outcome.scan),
        ]
    assert evaluate.fields_made_worse(evaluate.by_field(scores)) == []


def test_real_ptw_profiles_are_corrected_unless_they_ring(real_data):
    semiflex, folder = DETECTORS["PTW 31010"], real_data / "scans/mcc"
    (ringing,), coarse = (
        [deconvolve(found, semiflex, shipped(semiflex.name)) for found in read_scans(folder / name)]
        for name in ("bistro_selftest28_FFF.mcc", "rd1d_6X_measured_profile_ptw.mcc")
    )
    assert "overshoots" in ringing.skipped
    assert [profile_metrics(outcome.scan).penumbra_mm for outcome in coarse] == pytest.approx(
        [3.5, 4.2], abs=0.1
    )


def run(capsys, *arguments):
    parser = ArgumentParser()
    command.add_arguments(parser)
    return command.run(parser.parse_args([*map(str, arguments), "--json"])), json.loads(
        capsys.readouterr().out
    )


def test_the_command_corrects_exports_and_goes_on_past_a_bad_file(tmp_path, capsys):
    good, bad = tmp_path / "good.csv", tmp_path / "bad.mcc"
    good.write_bytes(write_scans([scan(), scan(detector="microDiamond")], "csv"))
    bad.write_text("BEGIN_SCAN_DATA\nBEGIN_SCAN 1\n")
    assert "detector is not known" in run(capsys, good)[1][0]["scans"][0]["skipped"]
    status, (first, second) = run(
        capsys, bad, good, "--detector", "cc13", "--export", "w2cad", "--out", tmp_path
    )
    assert status == 1 and first["error"].startswith("bad.mcc: the file is cut short")
    assert [found["skipped"] for found in second["scans"]] == [None, "not from an ion chamber (diamond)"]
    (exported,) = read_scans(second["exported"])
    assert abs(penumbra_error_mm(exported, 100)) < 0.35
    assert (
        run(capsys, second["exported"], "--detector", "cc13")[1][0]["scans"][0]["skipped"]
        == "already corrected"
    )
    shipped("IBA CC04").bundle.save(tmp_path / "model")
    (report,) = run(capsys, good, "--model", tmp_path / "model", "--detector", "CC13")[1]
    assert report["scans"][0]["skipped"] == "the model is for the IBA CC04, not the IBA CC13"


def test_the_command_takes_the_files_word_for_its_chamber(tmp_path, capsys):
    (path := tmp_path / "scan.mcc").write_bytes(write_scans([scan(detector="IC 15")], "mcc"))
    (kept,), (overruled,) = (
        run(capsys, path, "--detector", "CC13", *more)[1][0]["scans"]
        for more in ([], ["--overrule-detector"])
    )
    assert "'IC 15' is not a model in the catalogue" in kept["skipped"]
    assert (overruled["skipped"], overruled["detector"]) == (None, "IBA CC13")


def test_the_command_exports_one_beam_with_its_wedge_and_without_half_depth_doses(tmp_path, capsys):
    whole = depth_dose(SimulatedLinac(), 100, Tank(), np.random.default_rng(0))
    deep = replace(whole, position_mm=whole.position_mm[50:], signal=whole.signal[50:])
    scans = [scan(wedge_deg=15.0), deep, whole, scan(linac=SimulatedLinac(10))]
    (path := tmp_path / "scan.mcc").write_bytes(write_scans(scans, "mcc"))
    arguments = [path, "--detector", "CC13", "--export", "w2cad", "--out", tmp_path]
    assert "direction of its wedge" in run(capsys, *arguments)[1][0]["error"]
    (report,) = run(capsys, *arguments, "--wedge-direction", "left", "--beam", "6 MV")[1]
    assert [found.w2cad_type for found in read_scans(report["exported"])] == ["WDP", "OPD"]
    assert report["left_out"] == [2]


def test_the_commands_do_not_wait_for_torch(tmp_path):
    (path := tmp_path / "scan.mcc").write_bytes(write_scans([scan(detector="CC13")], "mcc"))
    for name in ("inspect_scan", "deconvolve"):
        done = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "qaplatform", name, path],
            capture_output=True,
            text=True,
            check=True,
        )
        assert "width 110." in done.stdout
        assert " torch\n" not in done.stderr and " django\n" not in done.stderr


@pytest.mark.parametrize("depth_mm", [15, 250])
def test_training_profiles_are_the_dose_engines(depth_mm):
    beam, x_mm = random_beam(np.random.default_rng(1)), np.arange(-60, 60.1, 0.5)
    points_mm = np.c_[np.full(len(x_mm), depth_mm), np.zeros(len(x_mm)), x_mm]
    (engine,) = relative_doses(beam, [WaterCurve((50, 50), 1000, points_mm)], voxel_mm=1.5)
    engine, ours = 100 * engine / engine[120], np.interp(x_mm, *beam_profile(beam, 50, depth_mm))
    theirs, found = (profile_metrics(BeamScan.from_points("profile", x_mm, y)) for y in (engine, ours))
    assert found.penumbra_mm == pytest.approx(theirs.penumbra_mm, abs=0.6)
    assert np.abs(ours - engine)[np.abs(np.abs(x_mm) - found.right_mm) > 5].max() < 2


@pytest.mark.parametrize("tails", [0, 0.5, 1])
def test_responses_of_any_shape_have_the_width_asked_for(tails):
    response = Response.with_sigma(2.36, 3, tails=tails)
    assert response.sigma_mm == pytest.approx(2.36, abs=1e-3)
    assert (response.tail_mm > 0, response.spread_mm > 0) == (tails > 0, tails < 1)


def test_training_profiles_are_physical_in_tiny_shallow_fields():
    rng = np.random.default_rng(0)
    for _ in range(60):
        x_mm, values = beam_profile(random_beam(rng), rng.uniform(4, 6), rng.uniform(5, 10))
        assert values.min() > -0.01 and np.diff(values[x_mm >= 0]).max() < 0.01
