from dataclasses import replace

import numpy as np
import pytest

from ml_engine.dose_check.beam_choice import choose_beams
from ml_engine.dose_check.delivered import LoggedField, fraction_dose
from ml_engine.dose_check.from_logs import dose_of_visit, linked_fields, visits_of
from ml_engine.dose_check.plan_check import check_plan
from ml_engine.dose_check.prepared import prepare
from ml_engine.dose_check.recalculation import recalculate
from ml_engine.errors import InputError
from ml_engine.formats import read_log, read_plan
from ml_engine.formats.plan_case import load_plan_case
from ml_engine.patient.dose import Dose
from ml_engine.patient.grid import vector
from ml_engine.simulation.linac import Faults, deliver


@pytest.fixture(scope="module")
def lung(real_data):
    """Monaco's three fields, with the shipped beam standing for a commissioned one."""
    case = load_plan_case(real_data / "dose/planned/monaco_lung_imrt.zip")
    beams = replace(choose_beams(case.plan), is_commissioned=True)
    return recalculate(case.plan, case.anatomy, beams, planned=case.planned)


def test_a_real_plans_target_is_found_and_a_shift_of_its_dose_is_measured(lung):
    check = check_plan(lung)
    assert [(each.name, each.in_lung) for each in check.structures if each.is_treated] == [("PTV_LN", True)]
    assert check.prescription_gy == 20 and check.shift_mm is None and check.gammas[-1].pass_rate > 90
    grid = replace(lung.planned.grid, origin_mm=vector(np.add(lung.planned.grid.origin_mm, (0, 3, 0))))
    moved = check_plan(replace(lung, planned_gy=Dose(lung.planned.gy, grid).on(lung.grid)))
    assert moved.shift_mm == pytest.approx((0, -3, 0), abs=0.3) and "shift" in [
        f.code for f in moved.findings
    ]


def test_errors_in_a_real_plans_delivery(lung):
    course = recalculate(lung.plan, lung.anatomy, lung.beams)
    prepared, rng, plan, target = prepare(course), np.random.default_rng(0), course.plan, course.structures[0]
    errors = {
        "MU": (plan.beams, Faults(mu_scale=1.03)),
        "bank": (plan.beams, Faults(bank_offset_mm=(0, 1))),
        "leaf": (plan.beams, Faults(leaf_offsets_mm={(0, 40): 2})),
        "collimator": (plan.beams, Faults(collimator_offset_deg=3)),
        "missed": (plan.beams[1:], Faults()),
    }
    found, before = {}, target.dvh(course.dose)
    for name, (beams, faults) in errors.items():
        fields = [LoggedField("", beam.number, deliver(beam, rng, faults)) for beam in beams]
        found[name] = fraction_dose(prepared, plan, fields).change.structures[0]
        given = tuple(
            replace(b, delivery=each.field.delivered) for b, each in zip(beams, fields, strict=True)
        )
        after = target.dvh(recalculate(replace(plan, beams=given), course.anatomy, course.beams).dose)
        whole = 100 * (after.mean_gy / before.mean_gy - 1), 100 * (after.dose_gy(95) / before.dose_gy(95) - 1)
        assert (found[name].mean_percent, found[name].d95_percent) == pytest.approx(whole, abs=0.2), name
    assert (found["MU"].mean_percent, found["MU"].d95_percent) == pytest.approx((3, 3), abs=0.06)
    # By Monaco's own beam doses, which owe nothing to this engine.
    share = plan.beams[0].dose_gy / sum(beam.dose_gy for beam in plan.beams)
    assert found["missed"].mean_percent == pytest.approx(-100 * share, abs=6)


def test_real_clean_logs_change_the_target_by_under_half_a_percent(real_data):
    changes = []
    for linac, pattern in (("elekta", "*.trf"), ("truebeam", "*.bin")):
        folder = real_data / "logs/with-plan" / linac
        plan, logs = read_plan(folder / "plan.dcm"), map(read_log, sorted(folder.glob(pattern)))
        visits = visits_of({log: linked_fields("", log, plan) for log in logs})
        given = {each.beam for visit in visits for each in visit.fields}
        plan = replace(plan, beams=tuple(beam for beam in plan.beams if beam.number in given))
        prepared = prepare(recalculate(plan, None, choose_beams(plan)))
        changes += [dose_of_visit(prepared, plan, visit).change for visit in visits]
    assert len(changes) == 3
    assert all(abs(each.mean_percent) < 0.5 and abs(each.d95_percent) < 0.5 for each in changes)


def test_every_real_plan_has_a_beam_but_the_mr_linacs(real_data):
    refused, paths = [], sorted((real_data / "plans").glob("*.dcm"))
    for path in paths:
        try:
            choose_beams(read_plan(path))
        except InputError as error:
            refused.append(str(error))
    assert len(paths) == 15 and len(refused) == 1 and "MRIdian" in refused[0]
