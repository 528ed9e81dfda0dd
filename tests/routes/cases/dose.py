from dataclasses import replace

from apps.dose.models import Case, Comparison, DosePrediction, Setup
from apps.imaging.models import StructureSet
from apps.registry.models import Run
from tests.routes.rows import case_files, predicted_case, run_jobs
from tests.routes.site import opens, submits, uploads

GZIP = b"\x1f\x8b"

opens("dose:list", shows="P-40")
opens("dose:case", "case", shows="P-40")
opens("dose:progress", "case", shows="D95%", query=lambda rows: {"setup": rows.setup})
opens("dose:fields", "case", shows="1 arc", query={"gantry": "330:30@90"})
opens("dose:slice", "case", shows='"sides": "APRL"')
opens("dose:anatomy", "case", shows=GZIP)
opens("dose:volume", "case", "volume_kind", "prediction", shows=GZIP)
opens("dose:prediction", "prediction", shows="not for treatment")
opens("dose:export", "prediction", shows="NOT FOR TREATMENT")
opens("dose:training", shows="In use")


@submits("dose:upload")
def upload(site):
    site.submit(site.open("dose:upload"), chosen=uploads(case_files("P-41")))
    assert Case.objects.latest("pk").patient_identifier == "P-41"


@submits("dose:goals")
def goals(site):
    site.submit(site.open("dose:goals", site.rows.case), **{"dose-0": 50})
    assert Case.objects.get(pk=site.rows.case).setup.targets[0].dose_gy == 50


@submits("dose:predict")
def predict(site):
    site.submit(site.open("dose:case", site.rows.case), "Predict", gantry="45, 90")
    assert DosePrediction.objects.latest("pk").written == "45 90"


@submits("dose:search")
def search(site):
    page = site.submit(site.open("dose:case", site.rows.case), "Suggest", count=3)
    assert "Searching for the best 3 beams" in page.text


@submits("dose:renew")
def renew(site):
    Setup.objects.update(release="0.3.0")
    site.submit(site.open("dose:case", site.rows.case), "Predict again")
    assert Case.objects.get(pk=site.rows.case).setup.predictions.get().job.state == "queued"


@submits("dose:compare")
def compare(site):
    site.submit(site.open("dose:case", site.rows.case), "Predict", gantry="45")
    run_jobs()
    other = DosePrediction.objects.latest("pk")
    page = site.open("dose:prediction", other.pk, query={"against": f"planned-{site.rows.planned_dose}"})
    site.submit(page)
    assert Comparison.objects.get(prediction=other).reference_id == site.rows.planned_dose


@submits("dose:withdraw")
def withdraw(site):
    site.submit(site.open("dose:case", site.rows.case), "Predict", gantry="0, 13")
    page = site.open("dose:withdraw", DosePrediction.objects.latest("pk").pk)
    page = site.submit(page, gantry="0, 130", reason="A typing slip")
    assert DosePrediction.objects.latest("pk").written == "0 130"
    assert "A typing slip" in page.text


@submits("dose:read_again")
def read_again(site):
    structure_set = Case.objects.get(pk=site.rows.case).structure_set
    StructureSet.objects.filter(pk=structure_set.pk).update(
        facts=replace(structure_set.facts, has_contours=False)
    )
    site.submit(site.open("dose:case", site.rows.case), "Read again")
    assert StructureSet.objects.latest("pk").replaces == structure_set


@submits("dose:train")
def train(site):
    for patient_id in ("P-41", "P-42"):
        predicted_case(site.user, patient_id)
    site.submit(site.open("dose:train"), name="Phantoms")
    assert len(Run.objects.get(task="dose").options.examples) == 3
