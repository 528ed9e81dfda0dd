import re
import struct
from dataclasses import replace

import numpy as np
import pytest

from ml_engine.delivery import analyse, fluence
from ml_engine.delivery.matching import beam_signature, field_signature, match
from ml_engine.delivery.technique import technique
from ml_engine.delivery.wedges import swept_wedge
from ml_engine.formats import group_log_files, parse_log, read_log, read_plan
from ml_engine.formats import trajectory_file as raw


@pytest.fixture(scope="module")
def plans(real_data):
    return {
        name: read_plan(real_data / "logs/with-plan" / name / "plan.dcm") for name in ("truebeam", "elekta")
    }


def test_routine_fields_raise_no_finding(real_data):
    groups = group_log_files(path.as_posix() for path in (real_data / "logs").rglob("*"))
    assert len(groups) == 62 and not any(group.waiting for group in groups)
    checked = 0
    for group in groups:
        for field in read_log(group.names[0]).fields:
            checked += 1
            analysis = analyse(field)
            assert analysis.findings == (), group
            assert bool(analysis.not_assessed) == (field.meter == "gantry"), group
            assert analysis.not_assessed or analysis.log_gamma > 99, group
            assert group.format != "trajectory" or analysis.worst_leaf_mm() < 0.1, group
    assert checked == 58


@pytest.mark.parametrize("fault", ["bank_offset", "mu"])
def test_a_bank_1_mm_off_or_mu_3_percent_high_needs_action_in_every_real_field(real_data, fault):
    paths = list((real_data / "logs/truebeam-m120").glob("*_TX_*.bin"))
    assert len(paths) == 15
    checked = 0
    for path in paths:
        data = bytearray(path.read_bytes())
        axes = raw.unpack(data).axes  # views of the bytes
        if fault == "mu":
            axes[raw.MU][..., 1] *= 1.03
        else:
            axes[raw.MLC][:, 2:62, 1] += 0.1
        data[-2:] = struct.pack("<H", raw.crc(data[:-2]))
        for field in parse_log({path.name: bytes(data)}).fields:
            assert (fault, "action") in [(f.code, f.level) for f in analyse(field).findings], path
            checked += 1
    assert checked == 25


# Of the plan's peak, for the expected and the delivered fluence.
@pytest.mark.parametrize(
    ("folder", "pattern", "numbers", "worst_pixel"),
    [("truebeam", "*.bin", [16, 16], (0.005, 0.02)), ("elekta", "*.trf", [4, 5, 6], (0.025, 0.12))],
)
def test_logs_link_and_agree_with_their_plans_pixel_by_pixel(
    real_data, plans, folder, pattern, numbers, worst_pixel
):
    beams = {beam: beam_signature(plan, beam) for plan in plans.values() for beam in plan.beams}
    linked = []
    for log in map(read_log, (real_data / "logs/with-plan" / folder).glob(pattern)):
        for field in log.fields:
            beam = match(field_signature(log, field), beams).key
            assert beam in plans[folder].beams
            assert match(field_signature(replace(log, plan_uid="1.2"), field), beams).key is beam
            linked.append(beam.number)
            planned = fluence(beam.delivery).values
            for delivery, limit in zip((field.planned, field.delivered), worst_pixel, strict=True):
                difference = np.abs(fluence(delivery).values - planned) / planned.max()
                assert difference.max() < limit and difference[planned > 0].mean() < 0.005
            analysis = analyse(field, beam)
            assert (analysis.findings, analysis.plan.gamma) == ((), 100)
            assert analysis.plan.couch_deg < 0.1
    assert linked == numbers


def test_every_real_log_but_a_dynalog_gives_a_couch_angle(real_data):
    logs = [read_log(path) for path in (real_data / "logs").rglob("*") if path.suffix in (".bin", ".trf")]
    angles_deg = [round(field.delivered.couch_deg[-1]) % 360 for log in logs for field in log.fields]
    assert (len(angles_deg), set(angles_deg)) == (54, {0, 91, 270})


def test_a_jaws_sweep_gives_the_wedge_that_the_sidecar_names(real_data):
    checked = 0
    for sidecar in (real_data / "logs").rglob("*.txt"):
        if named := re.search(r"Wedge Angle.*\t(\d+)\s+Wedge Orientation.*\t(\d+)", sidecar.read_text()):
            (field,) = (one for one in read_log(sidecar).fields if one.energy)
            swept = swept_wedge(field, field.energy)
            assert (swept.angle_deg, swept.orientation_deg) == (
                pytest.approx(int(named[1]), abs=1),
                int(named[2]),
            )
            checked += 1
    assert checked == 9
    fields = [field for path in (real_data / "logs").rglob("*.bin") for field in read_log(path).fields]
    wedged = [technique(field.planned) == "dynamic_wedge" for field in fields]
    assert [bool(swept_wedge(field, "")) for field in fields] == wedged and sum(wedged) == 15


def test_a_sidecar_one_second_late_is_read(real_data, plans):
    (path,) = (real_data / "logs/with-plan/truebeam").glob("*072854.bin")
    assert read_log(path).plan_uid == plans["truebeam"].uid


@pytest.mark.parametrize(
    "name", ["assorted/static_imrt.bin", "assorted/truebeam_v4.bin", "dynalog/A_qa_sliding.dlg"]
)
def test_pylinac_reads_the_same_axes(real_data, name):
    from pylinac import load_log

    path = real_data / "logs" / name
    theirs, (field,) = load_log(str(path), exclude_beam_off=False).axis_data, read_log(path).fields
    for side, ours in (("expected", field.planned), ("actual", field.delivered)):
        leaves_cm = np.column_stack([getattr(theirs.mlc.leaf_axes[n], side) for n in range(1, 121)])
        assert np.abs(np.hstack([ours.layers[0].x2_mm, -ours.layers[0].x1_mm]) - 10 * leaves_cm).max() < 0.01
    jaws_cm = np.column_stack([getattr(theirs.jaws, jaw).actual for jaw in ("x1", "x2", "y1", "y2")])
    assert np.allclose(field.delivered.jaws_mm, jaws_cm * [-10, 10, -10, 10])
    assert np.allclose(field.delivered.gantry_deg, (180 - theirs.gantry.actual) % 360)
    assert np.allclose(field.delivered.mu / field.delivered.total_mu, theirs.mu.actual / theirs.mu.actual[-1])
