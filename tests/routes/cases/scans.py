from apps.jobs.models import Job
from apps.registry.models import Run
from apps.scans.demo import scan_file
from apps.scans.models import Detector, FactorTable, Preparation, Scan, ScanFile, ScanSet, Step
from ml_engine.simulation.scans import SimulatedLinac
from tests.routes.site import PAGES, opens, submits, uploads
from tests.simulated import MONDAY
from tests.support import PASSWORD

opens("scans:list", shows="Commissioning")
opens("scans:detail", "scan_set", shows="qa-chart")
opens("scans:scan", "scan", shows="IBA CC13")
opens("scans:trends", shows="Linac 1")
opens("scans:detectors", shows="IBA CC13")
opens("scans:original", "scan_file", shows="BEGIN_SCAN_DATA")
opens("scans:export", "scan_set", shows="BEGIN_SCAN_DATA", query={"format": "mcc", "content": "corrected"})
opens("scans:report", "scan_set", shows="%PDF")


def a_file():
    return uploads({"annual.mcc": scan_file(SimulatedLinac(), MONDAY, 2)})


@submits("scans:upload")
def upload(site):
    site.submit(site.open("scans:upload"), scan_files=a_file(), name="Annual")
    assert ScanFile.objects.get(name="annual.mcc").scan_set.name == "Annual"


@submits("scans:add_files")
def add_files(site):
    site.submit(site.open("scans:add_files", site.rows.scan_set), scan_files=a_file())
    assert ScanFile.objects.get(name="annual.mcc").scan_set_id == site.rows.scan_set


@submits("scans:edit")
def edit(site):
    site.submit(site.open("scans:edit", site.rows.scan_set), penumbra_mm=1.5)
    assert ScanSet.objects.get(pk=site.rows.scan_set).penumbra_mm == 1.5


@submits("scans:answer")
def answer(site):
    site.submit(site.open("scans:answer", site.rows.scan_file), ssd_mm=900)
    assert ScanFile.objects.get(pk=site.rows.scan_file).answers.ssd_mm == 900


@submits("scans:move")
def move(site):
    site.submit(site.open("scans:move", site.rows.scan_file), name="Annual", reason="Wrong set")
    assert ScanFile.objects.get(pk=site.rows.scan_file).scan_set.name == "Annual"


@submits("scans:withdraw")
@submits("scans:restore")
def withdraw_and_restore(site):
    assert (
        "Not level" in site.submit(site.open("scans:withdraw", site.rows.scan_file), reason="Not level").text
    )
    site.submit(site.open("scans:restore", site.rows.scan_file), reason="It was level")
    assert ScanFile.objects.get(pk=site.rows.scan_file).scans.filter(current=True).count() == 7


@submits("scans:read_again")
def read_again(site):
    ScanFile.objects.filter(pk=site.rows.scan_file).update(
        differences=["Scan 1: the stored curve is mirrored."]
    )
    site.submit(site.open("scans:detail", site.rows.scan_set), "Take the new reading")
    assert ScanFile.objects.get(pk=site.rows.scan_file).differences == []


@submits("scans:correct")
def correct(site):
    site.submit(site.open("scans:detail", site.rows.scan_set), "Correct again")
    assert Job.objects.get(state="queued").kind == "scans.correct"


@submits("scans:accept")
def accept(site):
    site.submit(
        site.open("scans:detail", site.rows.scan_set), "Sign and accept", reason="Good", password=PASSWORD
    )
    assert ScanSet.objects.get(pk=site.rows.scan_set).status == "Accepted"


@submits("scans:prepare")
@submits("scans:undo")
@submits("scans:undo_step")
def prepare_and_undo(site):
    page = site.open("scans:prepare", site.rows.scan_set, query={"kind": "profile"})
    assert "6 of 7 scans are" in site.submit(page, kind="centre").text
    assert b"%PDF" in site.open("scans:report", site.rows.scan_set).getvalue()
    site.submit(site.open("scans:undo_step", Step.objects.first().pk))
    assert Scan.objects.filter(prepared__isnull=False).count() == 5
    site.submit(site.open("scans:undo", site.rows.scan_set, Preparation.objects.get().pk))
    assert not Scan.objects.filter(prepared__isnull=False).exists()


def add_factors(site):
    file = uploads({"factors.csv": b"50,0.9\n100,1"})
    said = {"beam": "6 MV", "kind": "total", "depth_mm": 100, "ssd_mm": 900}
    assert "0.9000" in site.submit(site.open("scans:add_factors", site.rows.scan_set), file=file, **said).text


def download_factors(site):
    add_factors(site)
    assert site.open("scans:original_factors", FactorTable.objects.last().pk).getvalue() == b"50,0.9\n100,1"


PAGES.append(("scans:original_factors", download_factors))


@submits("scans:add_factors")
@submits("scans:change_factors")
@submits("scans:withdraw_factors")
def output_factors(site):
    add_factors(site)
    site.submit(site.open("scans:change_factors", FactorTable.objects.last().pk), kind="phantom")
    table = FactorTable.objects.last()
    page = site.submit(site.open("scans:withdraw_factors", table.pk), reason="Another linac's")
    assert table.kind == "phantom" and "0.9000" not in page.text


@submits("scans:detector_add")
@submits("scans:detector_edit")
def add_and_edit_a_detector(site):
    site.submit(
        site.open("scans:detector_add"), name="Our chamber", kind="chamber", diameter_mm=4, length_mm=5
    )
    site.submit(site.open("scans:detector_edit", Detector.objects.get().pk), diameter_mm=4.5)
    assert Detector.objects.get(name="Our chamber").diameter_mm == 4.5


@submits("scans:train")
def train(site):
    site.submit(site.open("scans:train"), detector="IBA CC13", scan_sets=site.rows.scan_set)
    assert Run.objects.get(job__state="queued").options.detector == "IBA CC13"
