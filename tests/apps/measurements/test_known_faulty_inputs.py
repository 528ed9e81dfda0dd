"""Sheets and images that an earlier release misread, from the upload to the stored results."""

import pytest

from apps.measurements import selectors

STATED = ("--normalisation=global", "--cutoff=10", "--device=ArcCHECK")


@pytest.fixture
def case(real_data, send, run):
    def case(name, dicom_files):
        paths = sorted((real_data / "faults" / name).iterdir())
        dicom = {path.name: path.read_bytes() for path in paths if path.suffix == ".dcm"}
        assert len(dicom) == dicom_files
        if dicom:
            send(dicom)
        for sheet in (path for path in paths if path.name not in dicom):
            assert not run(sheet.read_bytes(), *STATED, name=sheet.name)["error"]
        return list(selectors.current().order_by("pk"))

    return case


def test_merged_cells(case):
    rows = case("results-merged-cells", 1)
    assert [(row.plan.patient_identifier, row.pass_rate) for row in rows] == [("QA0001", 99), ("QA0001", 82)]


def test_a_mean_row(case):
    assert [row.pass_rate for row in case("results-mean-row", 0)] == [99, 97]


def test_names_as_saved(case):
    rows = case("results-names-as-saved", 4)
    assert len({row.plan_id for row in rows} - {None}) == len(rows) == 4


def test_lenient_analyses(case):
    assert [row.verdict for row in case("results-relative", 0)] == ["action", "not_judged", "not_judged"]


def test_an_untyped_portal_image(case):
    assert len(case("portal-untyped", 2)) == 4
