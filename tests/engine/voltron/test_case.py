import io
import subprocess
import sys
import zipfile
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ml_engine.errors import InputError
from ml_engine.formats.case_archive import read_case, read_reference_plan, write_case, write_reference_plan
from ml_engine.patient.grid import Grid, linear
from ml_engine.patient.roles import RoiRole
from ml_engine.planning.case import ReferencePlan, Structure
from ml_engine.planning.fields import geometry_from
from ml_engine.planning.goals import default_goals, goal_costs, make_case, without_overlaps
from ml_engine.planning.notation import parse_fields, written
from ml_engine.simulation.phantoms import random_phantom
from ml_engine.voltron.geometry import CONFIGURATIONS
from ml_engine.voltron.limits import check_case


def edited(case, **changes):
    arrays = {**np.load(io.BytesIO(write_case(case))), **changes}
    buffer = io.BytesIO()
    np.savez(buffer, **{name: value for name, value in arrays.items() if value is not None})
    return buffer.getvalue()


@pytest.mark.parametrize("seed", range(3))
def test_a_phantom_is_covered_and_survives_its_archive(seed):
    case = random_phantom(seed)
    check_case(case)
    back = read_case(write_case(case))
    assert (back.grid, back.isocentre_mm, back.goals) == (case.grid, case.isocentre_mm, case.goals)
    assert np.array_equal(back.hu, case.hu)
    assert [(s.name, s.role, s.prescription_gy) for s in back.structures] == [
        (s.name, s.role, s.prescription_gy) for s in case.structures
    ]
    kept, read = without_overlaps(case.structures), without_overlaps(back.structures)
    assert all(np.array_equal(kept[name], read[name]) for name in kept)


def test_the_same_case_always_gives_the_same_bytes(case):
    assert {member.date_time[0] for member in zipfile.ZipFile(io.BytesIO(write_case(case))).infolist()} == {
        1980
    }


def test_a_real_archive(real_data):
    folder = real_data / "dose" / "train"
    case = read_case(folder / "HN_OPENKBP1.npz")
    assert {target.name: target.prescription_gy for target in case.targets} == {
        "PTV56": 56,
        "PTV63": 63,
        "PTV70": 70,
    }
    assert [each.name for each in case.structures if each.role == RoiRole.BODY] == ["BODY"]
    for name, angles in CONFIGURATIONS.items():
        assert read_reference_plan(folder / f"HN_OPENKBP1_{name}.npz", case).fields == geometry_from(angles)


def test_an_archive_without_goals_gets_the_defaults(case):
    assert read_case(edited(case, objectives_json=None)).goals == default_goals(case.structures)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"hu": None}, "no array named hu"),
        ({"hu": np.zeros((4, 4))}, "not a volume"),
        ({"hu": np.full((24, 32, 36), np.nan)}, "not numbers"),
        ({"hu": np.array([{}])}, "not a volume"),
        ({"mask_PTV": np.ones((2, 2, 2), bool)}, "not a mask on the CT's grid"),
        ({"mask_PTV": np.zeros((24, 32, 36), bool)}, "holds no voxel"),
        ({"spacing_mm": [0.004] * 3}, "voxels must measure"),
        ({"isocentre_mm": [0, np.nan, 0]}, "must be finite"),
        ({"prescription_gy": [6000, np.nan, np.nan]}, "needs a prescription"),
        ({"prescription_gy": [30, np.nan, np.nan]}, "prescribed 30 Gy, but its goal asks for 60 Gy"),
        ({"overlap_priority": [1]}, "same length"),
        ({"structure_types": ["OAR"] * 3}, "no target"),
        ({"objectives_json": '[{"name": "EUD"}]'}, "no goal of the kind EUD"),
        ({"format_version": 2}, "later release"),
    ],
)
def test_a_bad_archive_is_refused_with_its_cause(case, changes, reason):
    with pytest.raises(InputError, match=reason):
        read_case(edited(case, **changes))


@pytest.mark.parametrize(("shape", "reason"), [((10**4,) * 3, "too large"), ((500,) * 3, "cut short")])
def test_a_header_that_claims_a_huge_volume_is_refused_unread(shape, reason):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive, archive.open("hu.npy", "w") as stream:
        np.lib.format.write_array_header_1_0(stream, {"descr": "<i2", "fortran_order": False, "shape": shape})
    with pytest.raises(InputError, match=reason):
        read_case(buffer.getvalue())


@given(st.data())
def test_damaged_bytes_give_an_input_error_or_the_same_case(case, data):
    raw = bytearray(write_case(case))
    at = data.draw(st.integers(0, len(raw) - 1))
    raw[at : at + data.draw(st.integers(0, 40))] = data.draw(st.binary(max_size=8))
    with suppress(InputError):
        assert np.array_equal(read_case(bytes(raw)).hu, case.hu)


def test_a_plan_must_lie_on_its_cases_grid(case):
    with pytest.raises(InputError, match="not on the case's grid"):
        read_reference_plan(write_reference_plan(ReferencePlan((0.0,), np.ones((2, 2, 2)))), case)


def test_a_plan_archive_keeps_its_fields(case):
    def read(**arrays):
        np.savez(buffer := io.BytesIO(), dose_gy=case.hu, **arrays)
        return written(read_reference_plan(buffer.getvalue(), case).fields)

    for text in ("0 72", "0/10X 181:179@10 at (1 2 3)"):
        plan = write_reference_plan(ReferencePlan(parse_fields(text), case.hu))
        assert written(read_reference_plan(plan, case).fields) == text
    assert read(gantry_angles_deg=[90, 0], couch_angles_deg=[270, 0]) == "0 90@270"
    with pytest.raises(InputError, match="one angle for each"):
        read(gantry_angles_deg=[90, 0], couch_angles_deg=[270])


def test_cases_outside_the_model_are_refused(case):
    speck = np.zeros_like(case.target_mask)
    speck[12, 15, 20] = True
    target, cord, body = case.structures
    for changes, reason in [
        ({"structures": (replace(target, mask=speck), cord, body)}, "not 0.06 cm³"),
        ({"isocentre_mm": (300, 0, 0)}, "outside a 400 mm field"),
        ({"structures": (target, cord), "goals": case.goals[:2]}, "no body outline"),
    ]:
        with pytest.raises(InputError, match=reason):
            check_case(replace(case, **changes))
    with pytest.raises(InputError, match=r"30 whole turns together, not 30\.8"):
        check_case(case, parse_fields(" ".join(f"181:179@{couch_deg}" for couch_deg in range(31))))


def test_defaults_from_prescriptions_alone(case):
    target, cord, body = case.structures
    wide = Structure("Nodes", RoiRole.TARGET, target.mask | np.roll(target.mask, 2, 0), 50.0)
    made = make_case(case.hu, case.spacing_mm, case.origin_mm, (wide, target, cord))
    assert np.array_equal(made.structures[-1].mask, body.mask)
    assert made.isocentre_mm == pytest.approx((4, -6, 8))
    assert [goal.dose_gy for goal in made.goals] == [50, 60, 39, 27]
    assert np.array_equal(without_overlaps(made.structures)["PTV"], target.mask)  # the higher dose wins
    assert goal_costs(made, np.full(case.hu.shape, 40.0)) == [1000 * 100, 1000 * 400, 100 * 1, 100 * 169]
    with pytest.raises(InputError, match="Lung, which is not an organ"):
        default_goals(case.structures, {"Lung": 20})


def test_interpolation_is_exact_on_a_ramp():
    source, target = Grid((5, 6, 7), (2, 3, 4), (0, -5, 1)), Grid((4, 5, 6), (1.5, 2.5, 3.3), (1, -4, 2))

    def ramp(grid):
        return (grid.points_mm(np.ones(grid.shape, bool)) @ (1, -2, 3)).reshape(grid.shape)

    assert np.allclose(linear(ramp(source), source, target), ramp(target), atol=1e-4)


def test_the_web_process_can_read_cases_without_heavy_imports():
    code = "import sys, ml_engine.formats.case_archive; print({'torch', 'numba', 'scipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
