from dataclasses import replace
from datetime import datetime
from functools import partial

import numpy as np
import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import DatabaseError, transaction

from apps.audit.models import Entry, Signature
from apps.jobs.models import Job
from apps.machines.models import Machine
from apps.registry.models import ModelStatus, ModelVersion
from apps.registry.scopes import Scope
from apps.registry.selectors import bundle_of, evidence_of
from apps.registry.services import commission, move, register
from apps.scans import demo, selectors, services
from apps.scans.models import Correction, Description, Detector, Scan, ScanFile, ScanSet
from apps.scans.review import SetReview
from ml_engine.deconvolution import clinic, train
from ml_engine.errors import InputError
from ml_engine.formats.scans import EXPORTS, parse_scans, write_scans
from ml_engine.profiles.response import Response
from ml_engine.simulation.scans import SimulatedLinac, Tank, profile
from tests.support import PASSWORD

AT = datetime(2024, 3, 5, 9)  # noqa: DTZ001
pytestmark = pytest.mark.django_db


def chamber_file(seed=0, **linac):
    return demo.scan_file(SimulatedLinac(**linac), AT, seed)


def one_scan(sigma_mm=2.36, export="mcc", **facts):
    response = Response.with_sigma(sigma_mm, sigma_mm / 0.81)
    return write_scans(
        [profile(SimulatedLinac(), 60, 50, response, Tank(), np.random.default_rng(0), **facts)], export
    )


def fresh(scan_set):
    return ScanSet.objects.get(pk=scan_set.pk)


def outcomes(scan_set):
    return [row.correction.skipped or row.correction.model for row in selectors.scans_of(scan_set)]


def sign(client, scan_set, **fields):
    said = {"evidence": fresh(scan_set).evidence, "password": PASSWORD} | fields
    return client.post(f"/scans/{scan_set.pk}/accept/", said, follow=True).text


def test_a_file_is_imported_once_and_corrected_by_a_worker(machine, run_jobs):
    first = services.import_scan_file(chamber_file(), "a.mcc", machine=machine)
    assert "waiting to be corrected" in SetReview(fresh(first.scan_set)).blockers[0]
    again = services.import_scan_file(chamber_file(), "copy.mcc", machine=machine)
    assert again.duplicate and again.file == first.file and Job.objects.count() == 1
    assert services.import_scan_file(chamber_file(1), "b.mcc", machine=machine).scan_set == first.scan_set
    run_jobs()
    scan_set = fresh(first.scan_set)
    *profiles, depth_dose = SetReview(scan_set).lines
    assert depth_dose.scan.correction.skipped == "a depth dose, not a profile"
    assert profiles[-1].scan.correction.model.simulated
    assert 2 < profiles[-1].penumbra_before_mm - profiles[-1].penumbra_after_mm < 3.3
    services.queue_correction(scan_set, None, again=True)
    run_jobs()
    assert (Correction.objects.count(), fresh(scan_set).revision) == (14, scan_set.revision)
    with pytest.raises(DatabaseError), transaction.atomic():
        Correction.objects.update(reblur_percent=0)


def test_a_bad_file_leaves_nothing_and_does_not_stop_the_others(physicist_client):
    bad = partial(SimpleUploadedFile, "bad.mcc", chamber_file()[:3000])
    page = physicist_client.post("/scans/upload/", {"scan_files": [bad()], "source": "measured"})
    assert "bad.mcc: the file is cut short" in page.text and not ScanSet.objects.exists()
    files = [bad(), SimpleUploadedFile("<b>good.mcc", chamber_file())]
    page = physicist_client.post("/scans/upload/", {"scan_files": files, "source": "measured"}, follow=True)
    assert "bad.mcc: the file is cut short" in page.text and "<b>good" not in page.text
    assert (
        physicist_client.get(f"/scans/files/{ScanFile.objects.get().pk}/original/").content == chamber_file()
    )


def test_what_a_file_does_not_say_is_asked(physicist_client, add, run_jobs):
    (scan,) = parse_scans(one_scan())
    scan_set = add(
        "\n".join(f"{x / 10},{y}" for x, y in zip(scan.position_mm, scan.signal, strict=True)).encode()
    )
    assert "does not give its unit" in physicist_client.get(scan_set.get_absolute_url()).text
    url = f"/scans/files/{ScanFile.objects.get().pk}/"
    assert "cannot be read without its unit" in physicist_client.post(url, {}).text
    physicist_client.post(url, {"unit": "cm"})
    run_jobs()
    assert outcomes(scan_set) == ["the detector is not known: the file does not name it"]
    physicist_client.post(
        url, {"unit": "cm", "detector": "IBA CC13", "axis": "inline", "depth_mm": 0, "day": "2020-01-02"}
    )
    physicist_client.post(url, {"unit": "cm", "detector": "IBA CC13", "axis": "inline", "depth_mm": 50})
    run_jobs()
    (row,) = selectors.scans_of(scan_set)
    assert row.is_corrected and row.label == "inline, 50 mm deep" and Scan.objects.count() == 3
    page = physicist_client.get(f"/scans/{scan_set.pk}/export/?format=w2cad&content=corrected", follow=True)
    assert "Not exported: w2CAD needs the field size" in page.text


def test_an_answer_overrules_the_file_only_when_told_to(physicist, add, run_jobs):
    scan_set = add(one_scan(detector="Diode X", detector_class="diode"))
    for overrule in (False, True):
        services.answer(
            physicist, scan_set.files.get(), Description(detector="IBA CC13", overrule_detector=overrule)
        )
        run_jobs()
        assert selectors.scans_of(scan_set)[0].is_corrected == overrule


def test_a_new_detector_gets_its_model_on_the_ml_queue(physicist_client, add, run_jobs, monkeypatch):
    monkeypatch.setattr(train, "train_simulated", partial(train.train_simulated, linacs=150, steps=30))
    scan_set = add(one_scan(1.42, detector="Acme TC-7 field"))
    assert "not a model in the catalogue" in outcomes(scan_set)[0]
    assert (
        "needs its cavity"
        in physicist_client.post("/scans/detectors/add/", {"name": "A", "kind": "chamber"}).text
    )
    said = {"name": "Acme Seven", "kind": "chamber", "diameter_mm": 3.5, "aliases": "TC7"}
    assert "Acme Seven" in physicist_client.post("/scans/detectors/add/", said, follow=True).text
    run_jobs()
    (version,) = outcomes(scan_set)
    assert (version.name, version.simulated, fresh(scan_set).job.queue) == (
        "Acme Seven deconvolution",
        True,
        "ml",
    )


@pytest.mark.parametrize("export", EXPORTS)
def test_exports_read_back_marked_and_are_not_corrected_twice(physicist_client, add, export):
    scan_set = add(chamber_file())
    data = physicist_client.get(f"/scans/{scan_set.pk}/export/?format={export}&content=corrected").content
    scans = parse_scans(data)
    assert len(scans) == 6
    assert all("(simulated)" in scan.corrected and "set not accepted" in scan.corrected for scan in scans)
    assert set(outcomes(add(data))) == {"already corrected"}


def test_acceptance_is_bound_to_its_evidence(physicist, physicist_client, add, run_jobs):
    baseline = add(demo.scan_file(SimulatedLinac(), AT, 0, diamond=True), source="calculated")
    assert set(outcomes(baseline)) == {"calculated by the planning system, not measured"}
    scan_set = add(chamber_file(1, slope_per_mm=4e-4), baseline=baseline)
    verdicts = [line.verdict[0] for line in SetReview(scan_set).lines]
    assert verdicts[0] == verdicts[6] == "Within" and verdicts[5].startswith("Outside: high dose")
    assert "Give a reason" in sign(physicist_client, scan_set)
    assert "not your password" in sign(physicist_client, scan_set, password="no", reason="r")
    seen = scan_set.evidence
    services.change_set(physicist, scan_set, {"tail_percent": 2.5})
    assert "evidence has changed" in sign(physicist_client, scan_set, evidence=seen, reason="r")
    assert not Signature.objects.exists()
    assert "Accepted with a reason" in sign(physicist_client, scan_set, reason="Steering is booked")
    assert fresh(scan_set).status == "Accepted"
    assert Entry.objects.get(action="scans.accepted").details["tolerances"]["tail_percent"] == 2.5
    services.import_scan_file(chamber_file(2), "more.mcc", scan_set=baseline)
    assert fresh(scan_set).status == "Changed since accepted"


def test_a_scan_without_a_counterpart_is_never_within(add):
    scan_set = add(one_scan(detector="CC13"), baseline=add(chamber_file()))
    review = SetReview(scan_set)
    assert review.lines[0].verdict == ("Not compared", "unknown") and "not compared" in review.concerns[0]


def test_a_clinic_model_from_training_to_suspension(
    physicist, physicist_client, machine, add, run_jobs, monkeypatch
):
    monkeypatch.setattr(clinic, "train_clinic", partial(clinic.train_clinic, linacs=40, steps=6))
    scan_set = add(chamber_file(), reference=add(demo.scan_file(SimulatedLinac(), AT, 1, diamond=True)))
    shipped = outcomes(scan_set)[0]
    with pytest.raises(InputError, match="not been validated"):
        commission(physicist, shipped, Scope(machines=[machine.pk]), "r", seen=evidence_of(shipped))
    said = {"detector": "IBA CC04", "scan_sets": scan_set.pk}
    assert "pair no raw IBA CC04" in physicist_client.post("/scans/train/", said).text
    physicist_client.post("/scans/train/", said | {"detector": "IBA CC13"})
    run_jobs()
    version = ModelVersion.objects.first()
    url = version.get_absolute_url()
    assert url in physicist_client.get("/scans/train/").text
    assert "van Cittert" in physicist_client.get(url).text
    assert physicist_client.get(f"{url}report/").content.startswith(b"%PDF")
    undated = add(one_scan(detector="CC13"))
    assert outcomes(undated) == [shipped]
    said = {"machines": machine.pk, "reason": "r", "evidence": evidence_of(version), "password": PASSWORD}
    physicist_client.post(f"{url}commission/", said)

    services.answer(physicist, undated.files.get(), Description(day=AT.date()))
    run_jobs()
    assert outcomes(undated) == [shipped]  # a date changes no curve
    physicist_client.post(f"/scans/{undated.pk}/correct/")
    run_jobs()
    assert outcomes(undated) == [version]

    later = add(chamber_file(3))
    assert outcomes(later)[:6] == [version] * 6
    services.import_scan_file(chamber_file(4), "other.mcc", machine=Machine.objects.create(name="Other"))
    run_jobs()
    assert outcomes(ScanSet.objects.first())[0] == shipped
    sign(physicist_client, later)
    move(physicist, version, ModelStatus.SUSPENDED, "Chamber repaired")
    assert fresh(later).status == "Changed since accepted"
    move(physicist, version, ModelStatus.RETIRED, "That ends no doubt")
    with pytest.raises(InputError, match="suspended"):
        SetReview(fresh(later)).export("mcc", "corrected", "")
    physicist_client.post(f"/scans/{later.pk}/correct/")
    run_jobs()
    assert outcomes(later)[0] == shipped

    move(physicist, version, ModelStatus.SUSPENDED, "Brought back")
    physicist_client.post(f"{url}commission/", said | {"evidence": evidence_of(version)})
    services.save_detector(
        physicist, Detector(name="IBA CC13", diameter_mm=6, sigma_mm=2.36, aliases="CC13, Ours")
    )
    assert ModelVersion.objects.get(pk=version.pk).status == ModelStatus.COMMISSIONED
    services.answer(
        physicist, scan_set.files.get(), Description(depth_mm=15)
    )  # the file states it, so nothing changes
    assert ModelVersion.objects.get(pk=version.pk).status == ModelStatus.COMMISSIONED
    services.withdraw_file(physicist, scan_set.reference.files.get(), "The diamond had failed")
    assert "is suspended. Of the scans that it learned from, 6" in physicist_client.get("/").text
    physicist_client.post(f"{url}commission/", said | {"evidence": evidence_of(version)})
    chamber = Detector.objects.get()
    chamber.diameter_mm = 5
    services.save_detector(physicist, chamber)
    assert "learned from" not in physicist_client.get("/").text
    assert "is suspended. The IBA CC13&#x27;s kind or dimensions" in physicist_client.get("/").text


@pytest.mark.parametrize("sigma_mm", [None, 2.36])
def test_a_changed_diameter_reopens_its_sets_and_corrects_them_again(
    physicist, physicist_client, add, run_jobs, monkeypatch, sigma_mm
):
    monkeypatch.setattr(train, "train_simulated", partial(train.train_simulated, linacs=40, steps=5))
    own, other = add(one_scan(detector="CC13")), add(one_scan(1.62, detector="CC04"))
    for scan_set in (own, other):
        sign(physicist_client, scan_set)
    shipped = outcomes(own)
    services.save_detector(
        physicist, Detector(name="IBA CC13", diameter_mm=5, sigma_mm=sigma_mm, aliases="CC13")
    )
    assert [fresh(one).status for one in (own, other)] == ["Changed since accepted", "Accepted"]
    assert "waiting to be corrected" in SetReview(fresh(own)).blockers[0]
    run_jobs()
    (row,) = selectors.scans_of(own)
    assert outcomes(own) != shipped and row.correction.model.card.config["response"]["radius_mm"] == 2.5


def test_the_demo_and_every_page(
    physicist, physicist_client, machine, run_jobs, django_assert_max_num_queries
):
    assert "No dated scans" in physicist_client.get("/scans/trends/").text
    demo.populate([machine], physicist)
    run_jobs()
    latest, *_, commissioning, _ = ScanSet.objects.all()
    assert "outside the tolerances" in SetReview(latest).concerns[0]
    line = SetReview(commissioning).lines[2]
    assert line.before.pass_rate < 85 < line.after.pass_rate
    pages = ["/scans/", "/scans/trends/", "/scans/trends/?metric=dmax_mm&export=csv", "/scans/detectors/"]
    pages += [f"/scans/{commissioning.pk}/{end}" for end in ("", "settings/", "?reference-export=xlsx")]
    pages += [
        latest.get_absolute_url(),
        line.scan.get_absolute_url(),
        f"/models/{line.scan.correction.model_id}/",
    ]
    for url in [*pages, "/scans/trends/?machine=x&metric=y&sort=value"]:
        with django_assert_max_num_queries(22):
            assert physicist_client.get(url).status_code == 200, url
    trend = physicist_client.get(
        "/scans/trends/?label=200×200 mm, crossline, 15&export=csv"
    ).text.splitlines()
    symmetry = [float(row.rpartition(",")[2]) for row in trend[1:]]
    assert len(symmetry) == 6 and symmetry[0] > 3 > 1 > symmetry[-1]
    services.change_set(physicist, commissioning, {"baseline": latest})
    assert physicist_client.get(f"/scans/{commissioning.pk}/report/").content.startswith(b"%PDF")


def test_a_newer_simulated_model_corrects_new_scans_and_leaves_stored_ones(add):
    earlier = add(one_scan(detector="IBA CC13"))
    (old,) = outcomes(earlier)
    bundle = bundle_of(old)
    newer = register(replace(bundle, card=replace(bundle.card, name="Newer")), shipped=True)
    assert outcomes(add(one_scan(2.3, detector="IBA CC13"))) == [newer]
    assert outcomes(earlier) == [old]
