"""Cases as release 0.1.0 read them: masks alone, without their interpolated contours."""

import io
from dataclasses import replace

import pydicom
import pytest

from apps.dose import selectors
from apps.dose.models import Case, Comparison
from apps.dose.services import geometries
from apps.imaging import assembly
from apps.imaging.assembly import reading_differences
from apps.imaging.services import read_again
from apps.plans.models import Plan
from ml_engine.errors import InputError
from ml_engine.formats import rtstruct
from tests.apps.dose.test_dose_intake import edited
from tests.pages import open_form

pytestmark = pytest.mark.filterwarnings("ignore:The value length")


@pytest.fixture
def old_case(export, planned_gy, confirmed, monkeypatch):
    files = export.files((0, 120), planned_gy)
    drawn = pydicom.dcmread(io.BytesIO(files["RS.dcm"])).ROIContourSequence
    for contour in drawn[0].ContourSequence[2:4]:
        contour.ContourGeometricType = "INTERPOLATED_PLANAR"
    today = assembly._read

    def masks_only(*arguments):
        anatomy = today(*arguments)
        return replace(anatomy, regions=tuple(replace(each, contours=None) for each in anatomy.regions))

    with monkeypatch.context() as earlier:
        earlier.setattr(rtstruct, "_WITHOUT_AREA", ("INTERPOLATED_PLANAR",))
        earlier.setattr(assembly, "_read", masks_only)
        return confirmed(files | {"RS.dcm": edited(files["RS.dcm"], ROIContourSequence=drawn)})


def test_an_old_case_says_what_differs_and_is_read_again_without_being_rewritten(
    old_case, physicist, physicist_client, run_jobs
):
    url, before = old_case.get_absolute_url(), Comparison.objects.get()
    stored = (old_case.structure_set.anatomy_id, old_case.facts)
    said = reading_differences(old_case.structure_set)[0]
    assert said.startswith(f"PTV had {old_case.facts.volumes_cc['PTV']:.1f} cm³") and "interpolated" in said
    assert "An earlier release read this case" in physicist_client.get(before.get_absolute_url()).text

    open_form(physicist_client, url, "Read again").submit()
    run_jobs()
    new, old = Case.objects.all()
    assert (old.status, old.structure_set.anatomy_id, old.facts) == ("Replaced", *stored)
    assert new.facts.volumes_cc["PTV"] == pytest.approx(24.4, rel=0.05)
    assert old.facts.volumes_cc["PTV"] < 19
    assert reading_differences(old.structure_set) == reading_differences(new.structure_set) == []
    assert Plan.objects.get().structure_set == new.structure_set
    (compared,) = selectors.own_comparisons()
    assert compared.reference.case == new
    assert compared.summary.histograms[0].volume_cc == new.facts.volumes_cc["PTV"]

    assert new.get_absolute_url() in physicist_client.get(before.get_absolute_url()).text
    assert (
        "cannot be exported"
        in physicist_client.get(f"{before.prediction.get_absolute_url()}export/", follow=True).text
    )
    with pytest.raises(InputError, match="has been read again"):
        geometries.add_geometry(physicist, old, [10])
    for case in (old, new):
        with pytest.raises(InputError, match="already been read again"):
            read_again(physicist, case.structure_set)
