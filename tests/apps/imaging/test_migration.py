"""A dose case as release 0.1.0 stored it."""

import io
import json
from dataclasses import asdict

import numpy as np
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from apps.dose import selectors
from apps.dose.models import Case
from apps.files.services import store
from apps.imaging.selectors import anatomy_of
from apps.jobs import runner
from apps.jobs.models import Job
from apps.plans.models import Plan
from ml_engine.formats.dicom_headers import identify
from ml_engine.simulation.case_files import CaseExport
from ml_engine.simulation.phantoms import small_phantom
from tests.apps.registry.test_migration import released  # noqa: F401


def test_a_case_with_its_plan_and_dose_comes_through_whole(released):  # noqa: F811
    add, export = released, CaseExport(small_phantom(), "P  1")
    hu, grid = export.case.hu, asdict(export.case.grid)

    def file(data):
        header = {key: value for key, value in asdict(identify(data)).items() if key != "summation"}
        return add("dose.DicomFile", original_id=store(data).pk, **header)

    structures, plan, dose = map(
        file, (export.structure_set(), export.plan([0, 90]), export.dose(hu * 0 + 1.0))
    )
    region = {"name": "PTV", "corner": [1, 2, 3], "kind": "PTV", "number": 1, "cut_off": False, "role": None}
    known = {"grid": grid, "position": "HFS", "identity": {}, "notes": ["A note."]}
    facts = json.dumps(known | {"regions": [region], "goals": [], "isocentre_mm": None})
    np.savez(anatomy := io.BytesIO(), version=1, facts=facts, hu=hu, region_0=np.ones((2, 2, 2), bool))
    choice = {"name": "PTV", "role": "target", "dose_gy": 60, "weight": None, "why": "", "dose_source": ""}
    old = add(
        "dose.Case",
        label="Pelvis",
        patient=add("plans.Patient", identifier="P  1", key="p  1"),
        structure_set=structures,
        anatomy_id=store(anatomy.getvalue()).pk,
        facts=known | {"shown": [], "volumes_cc": {"PTV": 0.512}, "ct_sha256": "", "slices": [1]},
        suggestions=[choice],
    )
    beams = add(
        "dose.CasePlan", case=old, original_id=plan.original_id, uid=plan.uid, label="A", gantry_deg=[0, 90]
    )
    add(
        "dose.Reference",
        case=old,
        original_id=dose.original_id,
        label="D",
        plan=beams,
        dose_id=dose.original_id,
    )

    executor = MigrationExecutor(connection)
    executor.migrate(executor.loader.graph.leaf_nodes())

    case, stored = Case.objects.get(pk=old.pk), Plan.with_uncheckable.get()
    assert (case.label, case.patient, case.status) == ("Pelvis", stored.patient, "Roles to confirm")
    assert (case.facts.grid, case.facts.notes, case.suggestions[0].dose_gy) == (
        export.case.grid,
        ("A note.",),
        60,
    )
    assert case.structure_set.lacks_contours and case.structure_set.due_at
    read = anatomy_of(case.structure_set)
    assert read.volume_cc(*read.regions) == 0.512
    for plan in (case.references.get().plan, selectors.plans_of(case)[0]):
        assert [field.gantry_deg for field in plan.fields] == [0, 90]
    assert stored.not_checkable and not Plan.objects.exists()

    runner.run(Job.objects.get(kind="plans.complete").pk)
    stored.refresh_from_db()
    assert (stored.structure_set, stored.planned_dose_id) == (case.structure_set, dose.pk)
    assert (stored.patient_position, stored.prescriptions[0].dose_gy) == ("HFS", 60)
