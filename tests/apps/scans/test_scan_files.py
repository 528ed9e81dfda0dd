"""Putting a scan file right: its description, its set, and what an earlier release made of it."""

from dataclasses import replace
from functools import cache
from importlib import import_module

import numpy as np
import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db.migrations.loader import MigrationLoader
from django.db.models import JSONField, Value

from apps.audit.models import Entry, Signature
from apps.core.records import as_stored
from apps.core.stamps import STALE
from apps.files import services as files
from apps.machines.models import Clinic, Machine
from apps.machines.services import save_clinic
from apps.scans import reading, rereading, selectors, services
from apps.scans.models import Description, Detector, Scan, ScanFile, ScanSet
from apps.scans.review import SetReview
from ml_engine.deconvolution import predict
from ml_engine.errors import InputError
from ml_engine.formats.scans import parse_scans, write_scans
from ml_engine.profiles import metrics
from ml_engine.profiles.response import Response
from ml_engine.simulation.scans import SimulatedLinac, Tank, depth_dose, profile
from tests.apps.scans.test_scan_sets import AT, chamber_file, fresh, one_scan, outcomes, sign
from tests.pages import form_in, open_form

pytestmark = pytest.mark.django_db
NEW_FACTS = {"gantry_deg", "collimator_deg", "isocentre_mm", "medium", "field_centre_mm", "w2cad_type"}


def url(scan_set, action=""):
    return f"/scans/files/{scan_set.files.get().pk}/{action}"


def export(client, scan_set, content="all", kind="mcc"):
    return client.get(f"/scans/{scan_set.pk}/export/?format={kind}&content={content}", follow=True)


def test_the_detector_chosen_at_upload_does_not_replace_one_that_the_file_names(physicist_client, run_jobs):
    sent = {"scan_files": SimpleUploadedFile("a.mcc", one_scan(detector="IC 15")), "source": "measured"}
    physicist_client.post("/scans/upload/", sent | {"detector": "IBA CC13"})
    run_jobs()
    scan_set = ScanSet.objects.get()
    assert "'IC 15' is not a model in the catalogue" in outcomes(scan_set)[0]
    assert "names a detector, IC 15, that is not in" in physicist_client.get(scan_set.get_absolute_url()).text


def test_a_redefined_detector_is_still_found_by_its_aliases(physicist, add):
    services.save_detector(physicist, Detector(name="IBA CC13", diameter_mm=6.0, sigma_mm=2.36))
    assert outcomes(add(one_scan(detector="CC 13 Field")))[0].name == "IBA CC13 deconvolution"


def test_a_wedges_direction_is_asked_for_and_exported(physicist_client, add, run_jobs):
    scan_set = add(one_scan(detector="CC13", wedge_deg=15.0, measured_at=AT))
    assert SetReview(scan_set).questions[0][1] == "wedge's direction"
    assert "direction of its wedge is not known" in export(physicist_client, scan_set, kind="w2cad").text
    open_form(physicist_client, url(scan_set)).submit(wedge_direction="right")
    run_jobs()
    assert b"%TYPE WDP\r\n%WDGL 15\r\n%WDGD R" in export(physicist_client, scan_set, kind="w2cad").content


def test_half_a_depth_dose_is_refused_and_whole_ones_can_be_chosen(physicist_client, add):
    whole = depth_dose(SimulatedLinac(), 100, Tank(), np.random.default_rng(0))
    deep = replace(whole, position_mm=whole.position_mm[50:], signal=whole.signal[50:])
    scan_set = add(write_scans([whole, deep], "csv"))
    assert "it is a partial depth dose" in export(physicist_client, scan_set, "depth", "w2cad").text
    assert len(parse_scans(export(physicist_client, scan_set, "whole", "w2cad").content)) == 1


@pytest.mark.parametrize(
    "other", [{"medium": "air"}, {"field_centre_mm": (0.0, 50.0)}, {"collimator_deg": 90.0}]
)
def test_scans_of_another_set_up_are_not_compared(add, other):
    baseline = add(one_scan(collimator_deg=0.0))
    assert SetReview(add(one_scan(detector="x"), baseline=baseline)).lines[0].verdict[0] == "Within"
    assert SetReview(add(one_scan(**other), baseline=baseline)).lines[0].verdict[0] == "Not compared"


def test_a_file_is_moved_whole_and_both_sets_reopen(physicist_client, add, run_jobs):
    wrong, right = add(chamber_file()), add(chamber_file(1), name="Curves", source="calculated")
    for scan_set in (wrong, right):
        sign(physicist_client, scan_set)
    form, colleague = (open_form(physicist_client, url(wrong, end)) for end in ("move/", "withdraw/"))
    assert "Either choose a set or name a new one" in form.submit(reason="Wrong set").text
    assert "This field is required" in form.submit(target=right.pk).text
    form.submit(target=right.pk, reason="These are the planning system's")
    run_jobs()
    assert STALE in colleague.submit(reason="Not ours").text
    assert [fresh(one).status for one in (wrong, right)] == ["Changed since accepted"] * 2
    assert outcomes(wrong) == [] and fresh(wrong).day is None
    assert outcomes(right) == ["calculated by the planning system, not measured"] * 14
    assert "These are the planning system" in physicist_client.get(wrong.get_absolute_url()).text
    assert physicist_client.get(f"/scans/{wrong.pk}/report/").content.startswith(b"%PDF")
    assert Entry.objects.filter(action="scans.moved").count() == 2 and Signature.objects.count() == 2


def test_a_file_under_the_wrong_linac_moves_to_a_new_set_and_its_trends(physicist_client, add, run_jobs):
    wrong, other = add(chamber_file()), Machine.objects.create(name="Linac 2")
    open_form(physicist_client, url(wrong, "move/")).submit(
        name="Annual", machine=other.pk, reason="Linac 2's"
    )
    run_jobs()
    assert {row.file.scan_set.machine for row in selectors.dated_scans()} == {other}
    assert SetReview(ScanSet.objects.get(name="Annual")).blockers == []


def test_a_file_is_withdrawn_with_a_reason_and_can_be_put_back(physicist, physicist_client, add, run_jobs):
    scan_set = add(chamber_file())
    describe = open_form(physicist_client, url(scan_set))
    page = open_form(physicist_client, url(scan_set, "withdraw/")).submit(
        reason="Tank not level", follow=True
    )
    assert "Tank not level" in page.text and not selectors.dated_scans() and Scan.objects.count() == 7
    assert "is withdrawn. Put it back first" in describe.submit(ssd_mm=900).text
    with pytest.raises(InputError, match="Give a reason"):
        services.restore_file(physicist, scan_set.files.get(), " ")
    open_form(physicist_client, url(scan_set, "restore/")).submit(reason="It was level")
    run_jobs()
    assert len(outcomes(scan_set)) == 7 and SetReview(fresh(scan_set)).blockers == []
    reasons = Entry.objects.filter(action__in=["scans.withdrawn", "scans.restored"]).order_by("pk")
    assert [entry.reason for entry in reasons] == ["Tank not level", "It was level"]


def test_a_form_opened_earlier_does_not_undo_a_colleagues_change(physicist, physicist_client, add):
    scan_set, detector = add(one_scan()), Detector.objects.create(name="Acme", diameter_mm=3)
    for page, theirs, mine in (
        (url(scan_set), {"detector": "IBA CC13"}, {"day": "2024-01-02"}),
        (f"/scans/{scan_set.pk}/settings/", {"tail_percent": 2}, {"name": "Annual"}),
        (f"/scans/detectors/{detector.pk}/", {"diameter_mm": 4}, {"aliases": "A1"}),
    ):
        earlier = open_form(physicist_client, page)
        assert open_form(physicist_client, page).submit(**theirs).status_code == 302
        assert STALE in earlier.submit(**mine).text
    assert (
        scan_set.files.get().answers.stated == {"detector": "IBA CC13"} and fresh(scan_set).tail_percent == 2
    )


def test_scans_keep_their_clock_time_when_the_zone_is_put_right(add):
    add(one_scan(measured_at=AT))
    save_clinic(None, clinic := Clinic(time_zone="America/New_York"))
    assert Scan.objects.get().measured_at.astimezone(clinic.zone).hour == AT.hour


@cache
def migrated_apps():
    return MigrationLoader(None).project_state().apps


def upgrade():
    import_module("apps.scans.migrations.0004_check_stored_files").mark_for_checking(migrated_apps(), None)


@pytest.fixture
def released(add, monkeypatch, physicist_client):
    """An accepted set as the first release stored it: read by ``misread``, and with none of the later checks."""

    def released(data, misread=lambda scan: scan, **facts):
        with monkeypatch.context() as patch:
            patch.setattr(reading, "parse_scans", lambda *given: list(map(misread, parse_scans(*given))))
            patch.setattr(
                reading, "SCAN_FACTS", [name for name in reading.SCAN_FACTS if name not in NEW_FACTS]
            )
            patch.setattr(predict, "ringing", lambda *given: None)
            patch.setattr(metrics, "without_strays", lambda scan: scan)
            scan_set = add(data, **facts)
        sign(physicist_client, scan_set, reason="Reviewed")
        upgrade()
        assert fresh(scan_set).status == "Accepted"
        return fresh(scan_set)

    return released


def scan(linac=SimulatedLinac(slope_per_mm=0.002), response=None, **facts):  # noqa: B008
    return profile(linac, 100, 50, response, Tank(), np.random.default_rng(0), **facts)


SHARP = scan(SimulatedLinac(), Response.with_sigma(1.6, 2.2), detector="CC13")
SPIKED = replace(scan(), signal=np.where(scan().position_mm == -75, 70, scan().signal))


@pytest.mark.parametrize(
    ("data", "misread", "sentence"),
    [
        (
            write_scans([scan(axis="inline")], "rfa300"),
            lambda found: replace(found, mirrored=True).oriented(),
            "Scan 1: the stored curve is mirrored.",
        ),
        (
            one_scan(detector="IC 15"),
            lambda found: replace(found, detector="IBA CC13"),
            "Scan 1: the detector is now read as IC 15, and was stored as IBA CC13.",
        ),
        (
            write_scans([SHARP], "mcc"),
            None,
            "Scan 1: the stored correction is not sound: the result overshoots",
        ),
        (write_scans([SPIKED], "mcc"), None, "Scan 1: the stored metrics count a stray reading"),
        (
            write_scans([scan(medium="air")] * 2, "mcc"),
            None,
            "Scans 1, 2: the medium is now read as air, and was stored as water.",
        ),
    ],
    ids=["mirrored", "detector", "ringing", "stray", "air"],
)
def test_a_scan_that_was_stored_wrongly_is_held_until_its_new_reading_is_taken(
    physicist_client, released, run_jobs, data, misread, sentence
):
    scan_set = released(data, *filter(None, [misread]))
    signed = (
        list(Signature.objects.values()),
        list(Scan.objects.values_list("pk", as_stored("facts"), "points", "correction")),
    )
    (found,) = rereading.differences(scan_set.files.get())
    assert found.startswith(sentence) and fresh(scan_set).status == "Accepted"

    page = export(physicist_client, scan_set)
    assert "Not exported: A file is now read differently" in page.text and sentence in page.text
    assert fresh(scan_set).status == "Changed since accepted"
    assert "now read differently" in sign(physicist_client, scan_set, reason="r")

    form_in(page, "Take the new reading").submit()
    run_jobs()
    assert rereading.differences(scan_set.files.get()) == []
    (exported, *_), (wanted, *_) = parse_scans(export(physicist_client, scan_set).content), parse_scans(data)
    assert not exported.corrected and exported.signal == pytest.approx(wanted.signal, rel=1e-4)
    kept = Scan.objects.filter(current=False).values_list("pk", as_stored("facts"), "points", "correction")
    assert (list(Signature.objects.values()), list(kept)) == signed


def test_an_rfa300_file_said_to_have_x_crossline_is_asked_about_again(physicist_client, released):
    data = write_scans([scan(axis="inline")], "rfa300").replace(b"# Axes", b"#")
    scan_set = released(data, answers=Description(axis="crossline", x_is_crossline=True))
    ScanFile.objects.update(answers={"axis": "crossline"})  # which used to say that
    assert (
        "the axis is now read as inline, and was stored as crossline"
        in export(physicist_client, scan_set).text
    )
    open_form(physicist_client, url(scan_set)).submit(x_is_crossline="on")
    assert (
        selectors.scans_of(scan_set)[0].measured.axis == "crossline" and not scan_set.files.get().differences
    )


def test_a_file_that_reads_as_before_stays_accepted(physicist_client, released):
    scan_set = released(one_scan(detector="CC13", gantry_deg=0.0, collimator_deg=0.0, isocentre_mm=1000.0))
    assert "set accepted" in parse_scans(export(physicist_client, scan_set).content)[0].corrected
    assert scan_set.files.get().differences == []


def test_a_wrongly_stored_baseline_is_an_open_point_and_teaches_no_model(physicist_client, released, add):
    diamond = released(
        one_scan(detector="microDiamond"), lambda found: replace(found, signal=found.signal**1.01)
    )
    scan_set = add(one_scan(detector="CC13"), baseline=diamond, reference=diamond)
    assert (
        "compared with a scan whose file is now read" in physicist_client.get(f"/scans/{scan_set.pk}/").text
    )
    assert (
        SetReview(fresh(scan_set)).lines[0].reference and SetReview(fresh(scan_set)).pairs("IBA CC13") == []
    )


def test_a_file_that_is_now_refused_or_cannot_be_fetched_blocks_its_set(
    physicist, physicist_client, released, monkeypatch
):
    def missing(sha256):
        raise InputError("the original is missing")

    scan_set = released(chamber_file())
    monkeypatch.setattr(files, "read", missing)
    assert "could not be fetched" in export(physicist_client, scan_set).text
    monkeypatch.setattr(files, "read", lambda sha256: b"no scans")
    assert "The file is now refused: it holds no scans" in export(physicist_client, scan_set).text
    with pytest.raises(InputError, match="Withdraw it"):
        services.take_new_reading(physicist, scan_set.files.get())
    assert len(outcomes(scan_set)) == 7


def test_a_file_that_was_left_out_is_withdrawn_after_the_upgrade(add):
    add(chamber_file())
    ScanFile.objects.update(answers=Value({"left_out": True, "ssd_mm": 900}, JSONField()))
    upgrade()
    file = ScanFile.objects.get()
    assert file.withdrawal and (file.answers.stated, file.differences) == ({"ssd_mm": 900}, [])


def test_trends_leave_out_a_scan_that_was_stored_wrongly(physicist, physicist_client, released):
    file = released(write_scans([replace(SPIKED, measured_at=AT)], "mcc")).files.get()
    for _ in ("unchecked", "found to differ"):
        assert not selectors.dated_scans()
        assert "Left out: 1 file that" in physicist_client.get("/scans/trends/").text
        services.check_reading(file)
    services.take_new_reading(physicist, file)
    assert len(selectors.dated_scans()) == 1 and "Left out" not in physicist_client.get("/scans/trends/").text


def test_a_blocked_field_is_not_compared_with_an_open_one(add):
    scan_set = add(write_scans([scan(), scan(accessories=("block 1",))], "mcc"))
    scan_set.baseline = add(write_scans([scan()], "mcc"))
    assert [bool(line.baseline) for line in SetReview(scan_set).lines] == [True, False]
