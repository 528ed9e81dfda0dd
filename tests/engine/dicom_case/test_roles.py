from dataclasses import replace

import numpy as np
import pytest

from ml_engine.errors import InputError
from ml_engine.patient.anatomy import Anatomy, Region
from ml_engine.patient.roles import StatedDose
from ml_engine.planning.choices import FROM_NAME, archived_choices, build_case, suggest
from ml_engine.simulation.phantoms import random_phantom


def suggested(phantom, names, *doses):
    regions = tuple(
        Region(name.partition(":")[0], (0, 0, 0), np.ones((1, 1, 1), bool), name.partition(":")[2], number)
        for number, name in enumerate(names, 1)
    )
    return suggest(Anatomy(phantom.hu, phantom.grid, regions), doses)


@pytest.mark.parametrize(
    ("role", "names"),
    [
        (
            "target",
            ["PTV_7000", "ptv high", "PTVn", "PTV-Boost", "Boost:PTV", "Prostate PTV:ORGAN"],
        ),
        (
            "oar",
            ["OpticNrv_L", "Optic Chiasm", "Zygoma", "Lt Lung:AVOIDANCE", "SpinalCord", "Vertebral body"],
        ),
        ("oar", ["Skin", "Parotid-L", "Hippocampus", "Temporal lobe", "Brainstem", "Lungs-GTV"]),
        (
            None,
            [
                "zPTV_opt:PTV",
                "PTVopt",
                "PTV_Eval",
                "_ring1",
                "Ring 5mm",
                "Rectum-PTV",
                "CordPRV",
                "PTV_Total",
            ],
        ),
        ("target", ["PTV_Chestwall", "PTV chest wall", "PTV breast and nodes", "PTV_LN", "PTV 5mm"]),
        ("oar", ["GREAT VESSELS:CONTROL", "CHEST WALL", "Rectal wall", "Opt Nerve L", "LUNGS-ITV's"]),
        (
            None,
            ["D2CM LN:PTV", "D2cm", "PTV1_WALL:ORGAN", "ptv 4 AND 5", "PTV1&PTV2", "Borders:CTV", "R50:PTV"],
        ),
        (None, ["Rectum in PTV", "Parotid_out_PTV", "Skin 5mm", "Falloff:PTV", "Low Dose Region:CONTROL"]),
        (
            None,
            ["CouchSurface", "Anything:SUPPORT", "Dose 95[%]", "CTV", "GTVp:GTV", "ITV", "Body-PTV", "Body"],
        ),
    ],
)
def test_roles_follow_names_and_types(phantom, role, names):
    body, _, *choices = suggested(phantom, ["Outer:EXTERNAL", "PTV", *names])
    assert body.role == "body"
    assert {choice.name: choice.role for choice in choices} == {choice.name: role for choice in choices}


def test_a_clinical_target_serves_only_without_a_ptv(phantom):
    assert [choice.role for choice in suggested(phantom, ["CTV", "Heart"])] == ["target", "oar"]


@pytest.mark.parametrize(
    ("name", "dose_gy"),
    [
        ("PTV70", 70),
        ("PTV_5940", 59.4),
        ("PTV 50,4Gy", 50.4),
        ("PTV2", None),
        ("PTV_20mm", None),
        ("PTV_60_30", None),
    ],
)
def test_a_dose_in_a_name_is_marked_as_such(phantom, name, dose_gy):
    (choice,) = suggested(phantom, [name])
    assert (choice.dose_gy, choice.dose_source) == (dose_gy, FROM_NAME if dose_gy else "")


def test_a_plans_prescription_goes_only_where_it_surely_belongs(phantom):
    def doses_gy(names, *doses):
        return [choice.dose_gy for choice in suggested(phantom, names, *doses)]

    site, second = StatedDose(True, 60, None, "Prostate"), StatedDose(True, 45, 2, "")
    assert doses_gy(["PTV", "Rectum"], site, StatedDose(False, 50, 2, "")) == [60, 50]
    assert doses_gy(["PTVa", "PTVb"], site) == [None, None]
    assert doses_gy(["PTVa", "PTVb"], second) == [None, 45]
    assert doses_gy(["PTV"], second) == [None]
    assert doses_gy(["PTV"], site, replace(site, dose_gy=10)) == [None]
    assert doses_gy(["PTV70"], site) == [60]
    assert "for Prostate, not tied to a structure" in suggested(phantom, ["PTV"], site)[0].dose_source


def test_an_archives_goals_hold_until_they_are_changed():
    case = random_phantom(3)
    anatomy = Anatomy.from_bytes(case.anatomy.to_bytes())
    target, *others = archived_choices(case)
    assert build_case(anatomy, [target, *others], archived=case).goals == case.goals
    changed = build_case(anatomy, [replace(target, dose_gy=20, weight=7), *others], archived=case)
    assert changed.goals == (replace(case.goals[0], dose_gy=20, penalty=7), *case.goals[1:])
    with pytest.raises(InputError, match="no prescription is given for PTV"):
        build_case(anatomy, [replace(target, dose_gy=None), *others], archived=case)
