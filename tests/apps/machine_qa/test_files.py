"""Images and Machine Performance Checks, from their arrival to their verdict."""

import io
from datetime import timedelta

import pydicom
import pytest

from apps.dashboard.completeness import Completeness
from apps.intake.models import Arrival, Folder, Run
from apps.intake.services import read_folders
from apps.jobs.models import Job
from apps.machine_qa import selectors
from apps.machine_qa.beside_logs import beside_logs
from apps.machine_qa.models import Image, Item, Result
from apps.machine_qa.services import images, performance_checks, results
from apps.machines.models import Machine
from apps.machines.services import save_machine
from apps.measurements import models as portal
from ml_engine.errors import InputError
from ml_engine.simulation.machine_tests import (
    CARDINAL_VIEWS,
    performance_check,
    picket_fence,
    vmat_test,
    winston_lutz,
)
from tests.apps.machine_qa.linac import imager, on, seen
from tests.machine_images import ragged_fence
from tests.pages import open_form
from tests.routes.rows import portal_files
from tests.simulated import MONDAY, a_plan, log_of, plan_file

SMALL = {"pixel_mm": 0.392, "shape": (160, 160)}


def check_file(day, **options):
    folder, data = performance_check(taken_at=on(day).replace(tzinfo=None), **options)
    return f"{folder}/Results.csv", data


def test_a_fence_stops_clearance_from_its_arrival_until_a_like_one_passes(linac):
    run = linac.send(picket_fence(imager(-5), offsets_mm={30: 0.8}), analyse=False)
    assert run.outcome == "Finished" and Job.objects.get(kind=images.ANALYSE_JOB).queue == "dose"
    assert "has not been analysed: Picket fence" in linac.stopped
    linac.work()
    assert linac.incident.title == "Leaves, picket fence failed at pair 30"

    linac.schedule(Item("picket_fence", limit=2), applies_from=on(-4.5))
    linac.send(picket_fence(imager(-4), gantry_deg=90), picket_fence(imager(-3), offsets_mm={30: 0.8}))
    linac.read(0.1, -2, kind="picket_fence")
    assert [one.verdict for one in linac.results] == ["failed", "passed", "passed", "passed"]
    with pytest.raises(InputError, match=r"must pass \(Picket fence, gantry 0°\)"):
        linac.close()
    linac.send(picket_fence(imager(-1)))
    linac.close()
    assert not linac.stopped


def test_a_vmat_test_is_answered_only_at_its_energy(linac):
    linac.send(*vmat_test("dose_rate_gantry_speed", imager(-3, energy="10X"), errors_percent={2: 6}))
    linac.send(*vmat_test("dose_rate_gantry_speed", imager(-1)))
    assert [one.verdict for one in linac.results] == ["failed", "passed"]
    with pytest.raises(InputError, match="gantry speed, 10X"):
        linac.close()


def test_a_fence_that_comes_before_its_plan_is_analysed_again_with_it(linac):
    plan = a_plan()
    dataset = pydicom.dcmread(io.BytesIO(picket_fence(imager(-1), offsets_mm={30: 0.8})))
    dataset.ReferencedRTPlanSequence = [pydicom.Dataset()]
    dataset.ReferencedRTPlanSequence[0].ReferencedSOPInstanceUID = plan.uid
    dataset.save_as(image := io.BytesIO())
    linac.send(image.getvalue())
    linac.send(*plan_file(plan).items(), analyse=False)
    assert Image.objects.get().state == "new"
    linac.work()
    assert [one.verdict for one in linac.results] == ["failed"] and linac.incident.is_open


def test_pickets_wider_than_their_baseline_fail(linac):
    linac.send(picket_fence(imager(-2)))
    linac.schedule(Item("picket_fence", baseline=linac.results[0].measured.picket_width_mm - 0.5))
    linac.send(picket_fence(imager(-1)))
    assert "wider than the baseline" in linac.results[1].summary and linac.stopped


def test_without_a_baseline_a_shifted_bank_has_no_verdict_until_it_is_signed(linac):
    other_field = picket_fence(imager(-4), gap_mm=3, RTImageLabel="Narrow")
    linac.send(picket_fence(imager(-5)), other_field, picket_fence(imager(-3), gap_mm=5))
    *sound, shifted = linac.results
    assert {one.verdict for one in sound} == {"passed"} and "no verdict: Picket fence" in linac.stopped
    assert "mm wider than in the fence of" in shifted.summary
    results.sign_results(linac.user, [shifted], "A new calibration", seen=seen(shifted))
    linac.send(picket_fence(imager(-2), gap_mm=5))
    assert linac.results[-1].verdict == "passed" and not linac.stopped


def test_the_next_fence_of_a_round_without_angles_settles_nothing(linac):
    def fence(minutes, label, **errors):
        return picket_fence(
            imager(minutes / 1440 - 1, states_angles=False, seed=minutes), RTImageLabel=label, **errors
        )

    linac.send(fence(0, "G270", offsets_mm={30: 0.8}), fence(1, "G0", gaps_mm={50: -4}), fence(2, "G90"))
    assert [one.verdict for one in linac.results] == ["failed", "not_assessed", "passed"]
    assert linac.incident.sightings.get().awaits_a_pass and selectors.without_verdict().exists()
    linac.send(fence(9, "G270"))
    linac.close()


def test_a_fence_too_faulty_to_recognise_holds_the_linac(linac):
    linac.send(ragged_fence(imager(-1)))
    assert linac.results == [] and "an unclear image may be of a failed test" in linac.stopped


def test_a_set_has_no_verdict_while_an_unclear_image_may_belong_to_it(linac):
    small = imager(-1, **SMALL)
    linac.send(*winston_lutz(small, field_mm=16))
    linac.send(*winston_lutz(small.later(4), ball_mm=(8, 0, 0), views=[(0, 0, 90)], field_mm=16))
    assert [one.verdict for one in linac.results] == ["not_assessed"] and not linac.stopped
    images.dismiss(linac.user, [Image.objects.get(content="unclear")], "The ball was knocked")
    linac.work()
    assert [one.verdict for one in linac.results] == ["passed"]


def test_a_set_that_another_joined_for_a_time_gets_its_own_result_back(linac):
    small = imager(-1, **SMALL)
    moved = winston_lutz(small.later(5), ball_mm=(0, 3, 0), views=CARDINAL_VIEWS[:2], field_mm=16)
    for files in (winston_lutz(small, field_mm=16), moved[:1], moved[1:]):
        linac.send(*files)
    assert [(one.verdict, one.images.count()) for one in linac.results] == [("passed", 4), ("failed", 2)]


def test_an_old_pass_under_a_new_date_is_no_new_test(linac):
    linac.send(passed := picket_fence(imager(-5)))
    assert linac.send(passed).arrivals.get().state == "duplicate"
    linac.send(picket_fence(imager(-1, seed=imager(-5).seed)))
    assert len(linac.results) == 1 and "very pixels" in Image.objects.first().problem


def test_an_analysis_that_breaks_gives_no_verdict_and_holds_the_linac(linac, monkeypatch):
    monkeypatch.setattr("ml_engine.machine_tests.analysis.analyse", lambda *_, **__: 1 / 0)
    linac.send(picket_fence(imager(-1)))
    assert linac.results == [] and linac.stopped
    assert any("machine tests with no result" in one.text and one.is_gap for one in Completeness().notices)
    images.dismiss(linac.user, list(Image.objects.all()), "Taken again elsewhere")
    assert not linac.stopped


def test_images_make_their_tests_one_by_one_and_in_reverse(linac):
    balls = winston_lutz(imager(-1, **SMALL), ball_mm=(0, 0, 3), field_mm=16)
    for data in reversed([*vmat_test("leaf_speed", imager(-2)), *balls]):
        linac.send(data)
    assert [(one.kind, one.verdict, one.images.count()) for one in linac.results] == [
        ("leaf_speed", "passed", 2),
        ("winston_lutz", "failed", 4),
    ]
    assert not linac.stopped and set(Image.objects.values_list("state", flat=True)) == {"analysed"}


def test_a_patients_image_goes_to_portal_dosimetry_and_a_broken_one_is_rejected(linac):
    fence = picket_fence(imager(-1))
    blank = pydicom.dcmread(io.BytesIO(fence))
    blank.PixelData = bytes(len(blank.PixelData))
    blank.save_as(blanked := io.BytesIO())
    run = linac.send(*portal_files(0), fence[: len(fence) // 2], blanked.getvalue())
    assert list(run.arrivals.order_by("pk").values_list("state", flat=True)).count("rejected") == 2
    assert portal.Image.objects.count() == 2 and not Result.objects.exists()
    assert not Image.objects.exclude(state="dismissed").exists()


def test_another_linacs_image_waits_for_a_person_whose_word_then_holds(linac, physicist_client):
    linac.send(*vmat_test("leaf_speed", imager(-2, machine_name="TB9")))
    image = Image.objects.get(content="leaf_speed")
    assert image.problem == "It names the linac TB9, and not Linac 1." and not linac.results
    open_form(physicist_client, image.get_absolute_url()).submit(machine=linac.machine.pk)
    linac.send(picket_fence(imager(-1, machine_name="TB9")), to_linac=False)
    assert [one.kind for one in linac.results] == ["leaf_speed", "picket_fence"]


def test_images_find_their_linac_once_it_has_its_serial_number(linac):
    linac.send(picket_fence(imager(-1, serial_number="2013")), to_linac=False)
    assert not linac.results
    linac.machine.serial = "H192013"
    save_machine(None, linac.machine)
    linac.work()
    assert [one.verdict for one in linac.results] == ["passed"]


def test_a_failed_fence_that_is_moved_stops_its_new_linac_at_once(linac):
    other = Machine.objects.create(name="Linac 2", mlc="millennium120")
    linac.send(picket_fence(imager(-1), gaps_mm={35: 0.9}))
    image, (failure,) = Image.objects.get(), linac.results
    named = {"machine": other, "content": image.content, "taken_at": image.taken_at, "angles": image.angles}
    with pytest.raises(InputError, match="only with a signature"):
        images.name(linac.user, image, **named, reason="Wrong linac")
    images.name(linac.user, image, **named, reason="Wrong linac", seen=seen(failure))
    assert not linac.stopped
    linac.machine = other
    assert "has not been analysed" in linac.stopped
    linac.work()
    assert "failed at pair 35" in linac.stopped


def test_the_logs_show_a_bad_drive_and_miss_a_bad_encoder(linac, physicist_client):
    plan = a_plan(technique="sliding_window", beams=1)
    files = log_of(plan, leaf_offsets_mm={(0, 25): -0.8, (1, 25): 0.8})
    linac.send(
        *files.items(),
        picket_fence(imager(0, taken_at=MONDAY + timedelta(hours=9)), offsets_mm={26: 0.8, 34: 0.8}),
    )
    (result,) = linac.results
    found = beside_logs(result, result.measured)
    assert [(one.fence.number, one.have_parted) for one in found.notable] == [(26, False), (34, True)]
    assert found.notable[0].logs_x2_mm == pytest.approx(found.notable[0].fence.x2_mm, abs=0.15)
    assert "suspect the encoder" in physicist_client.get(result.get_absolute_url()).text


def test_checks_are_read_from_a_watched_folder_and_answered_by_their_own_kind(linac, tmp_path, monkeypatch):
    monkeypatch.setattr("apps.intake.folders.SETTLE_S", 0)
    for name, data in (
        check_file(-3, leaf_errors_mm={(0, 30): 1.4}),
        check_file(-2),
        (check_file(-1)[0], b""),
    ):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_bytes(data)
    read_folders(Run.Trigger.NIGHTLY, [Folder.objects.create(path=str(tmp_path), machine=linac.machine)])
    linac.work()
    assert sorted(Arrival.objects.values_list("state", flat=True)) == ["rejected", "stored", "stored"]
    with pytest.raises(InputError, match=r"must pass \(MPC leaves\)"):
        linac.close()
    linac.send(check_file(-0.5, leaf_errors_mm={}))
    linac.close()


def test_a_check_moves_whole_and_is_not_brought_back_by_its_file(linac):
    other = Machine.objects.create(name="Linac 2")
    linac.send(file := check_file(-1, output_percent=2.6, leaf_errors_mm={}))
    (failure,) = (one for one in linac.results if one.is_failed)
    count = len(linac.results)
    performance_checks.move(linac.user, failure, other, "Wrong folder", seen(failure))
    linac.send(file)
    assert not linac.results and not linac.stopped
    linac.machine = other
    assert len(linac.results) == count > 1 and "MPC beam failed at 2.60%" in linac.stopped


def test_the_real_month_and_the_real_checks(linac, real_data):
    folder = real_data / "machine-qa"
    checks = [(f"{one.parent.name}/{one.name}", one.read_bytes()) for one in folder.glob("mpc/*/Results.csv")]
    linac.send(("month.zip", (folder / "truebeam-month.zip").read_bytes()), *checks)
    kinds = [one.kind for one in linac.results]
    assert [
        kinds.count(one) for one in ("picket_fence", "dose_rate_gantry_speed", "leaf_speed", "mpc_beam")
    ] == [5, 1, 1, 3]
    assert [one.kind for one in linac.results if one.verdict != "passed"] == ["dose_rate_gantry_speed"]
    assert Image.objects.get(state="held").content == "unclear"  # a slit of the jaws
