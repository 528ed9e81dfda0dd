from dataclasses import replace
from datetime import UTC, datetime, time, timedelta

import pytest

from apps.alerts.models import Alert, Mail
from apps.alerts.watch import alert_on_stuck_runs_and_silent_linacs
from apps.deliveries.models import Field
from apps.intake.models import Folder, Run
from apps.intake.services import read_folders, upload
from apps.machines.models import Clinic
from apps.measurements.models import Measurement
from apps.plans.models import Plan
from apps.review import services as review
from tests.simulated import a_plan, log_of, plan_file

pytestmark = pytest.mark.usefixtures("server")
PLAN = a_plan(beams=1)


def text_of(mail):
    return mail.get_content().replace("\r\n", "\n")


def test_an_action_level_finding_is_mailed_at_once_and_once(send, clock, post_office):
    send(log_of(PLAN), log_of(PLAN, minute=5, stop_at=0.9))
    clock.tick()
    (mail,) = post_office.of("alert")
    assert (mail["Subject"], mail["To"]) == ("QA alert: 1 field at action level", "physicist@clinic.example")
    assert f"https://qa.clinic.example{Field.objects.get(verdict='action').get_absolute_url()}" in text_of(
        mail
    )
    assert "Linac 1: a field is at action level (interrupted)." in text_of(mail)
    send(plan_file(PLAN))  # which analyses the field again
    clock.tick(hours=2)
    assert len(post_office.of("alert")) == 1


def test_a_beam_that_was_interrupted_and_completed_raises_nothing(send, clock, post_office):
    send(plan_file(PLAN), log_of(PLAN, stop_at=0.5))
    assert Alert.objects.count() == 1
    send(log_of(PLAN, minute=3, start_at=0.5))
    clock.tick()
    assert post_office.of("alert") == []


def test_a_measurement_under_the_action_limit_is_mailed(send, clock, post_office):
    send(plan_file(PLAN))
    plan, criteria = Plan.objects.get(), {"dose_percent": 3, "distance_mm": 2, "limit_criteria": "3%/2mm"}
    for rate, verdict in ((93, "tolerance"), (82, "action")):
        limits = {"tolerance_percent": 95, "action_percent": 90, "verdict": verdict}
        Measurement.objects.create(plan=plan, pass_rate=rate, **criteria, **limits)
    review.refresh([plan.pk])
    clock.tick()
    (mail,) = post_office.of("alert")
    assert mail["Subject"] == "QA alert: 1 measurement under the action limit"
    assert "Measured 82.0% at 3%/2 mm" in text_of(mail)


def test_a_failed_measurement_is_mailed_though_its_plan_is_unknown_and_not_again_when_it_is(
    send, clock, post_office
):
    criteria = {"dose_percent": 3, "distance_mm": 2, "limit_criteria": "3%/2mm"}
    limits = {"tolerance_percent": 95, "action_percent": 90, "verdict": "action"}
    Measurement.objects.create(pass_rate=82, recorded_at=clock.now, **criteria, **limits)
    clock.tick()
    (mail,) = post_office.of("alert")
    assert "Measured 82.0% at 3%/2 mm" in text_of(mail)
    send(plan_file(PLAN))
    Measurement.objects.update(plan=(plan := Plan.objects.get()))
    review.refresh([plan.pk])
    clock.tick(hours=2)
    assert len(post_office.of("alert")) == 1


def test_no_mail_holds_a_name_a_label_or_anyones_words(send, clock, post_office, physicist, machine):
    plan = a_plan(beams=1, patient_id="Secret-ID")
    beams = tuple(replace(beam, name="Secret field") for beam in plan.beams)
    plan = replace(plan, label="Secret plan", patient_name="Secret^Name", beams=beams)
    send(plan_file(plan), log_of(plan, mu_scale=0.9), {"Secret.bin": b"Secret", "Secret.dcm": b"Secret"})
    review.note(physicist, Plan.objects.get(), "order", "Secret words")
    read_folders("manual", [Folder.objects.create(path="/nowhere/Secret", watched=False)])
    clock.run_jobs(allow_failure=True)
    clock.tick()
    (alert,), (digest,) = post_office.of("alert"), post_office.of("digest")
    assert alert["Subject"] == "QA alert: 1 incident on a linac, 1 failed run"
    assert digest["Subject"] == "QA digest 2026-03-02: INCOMPLETE, 1 plan waiting"
    assert "- Delivery fault: 1" in text_of(digest)
    assert "2 files rejected" in text_of(digest)
    assert not any("secret" in (mail["Subject"] + text_of(mail)).lower() for mail in post_office.mails)


def test_a_runs_findings_wait_for_its_end_and_make_one_mail(send, clock, post_office):
    run = Run.objects.create(trigger="nightly", started_at=clock.now)
    for batch in range(12):
        Alert.objects.bulk_create(
            Alert(key=f"field:{batch}:{n}", kind="field", text="Off.") for n in range(25)
        )
        clock.tick(seconds=15)
    run.finished_at = clock.now
    run.save()
    clock.tick(seconds=15)
    (mail,) = post_office.of("alert")
    assert mail["Subject"] == "QA alert: 300 fields at action level"
    assert "And 280 more" in text_of(mail)


def test_findings_that_trickle_in_for_two_hours_make_a_few_mails_and_none_is_lost(clock, post_office):
    for number in range(30):
        Alert.objects.create(key=f"field:{number}", kind="field", text="Off.")
        clock.tick(minutes=4)
    assert len(post_office.of("alert")) == 5
    clock.tick(hours=1)
    assert not Alert.objects.exclude(mail__state="sent").exists()


def test_a_run_that_never_ends_is_mailed(machine, clock, post_office):
    Run.objects.create(trigger="nightly", started_at=clock.now)
    for _ in range(3):
        clock.tick(hours=3)
        clock.tick(minutes=6)
    assert ["has still not finished" in text_of(mail) for mail in post_office.of("alert")] == [True]


def test_a_linac_is_reported_after_a_working_day_and_once_for_each_silence(send, clock, post_office):
    def alerts_by(day):
        clock.now = datetime(2026, 3, day, 7, tzinfo=UTC)
        clock.tick()
        return len(post_office.of("alert"))

    assert alerts_by(3) == 0  # a new machine, with no folder yet
    send(log_of(PLAN, day=4))  # Friday the 6th
    assert [alerts_by(day) for day in (7, 8, 9, 10, 11)] == [0, 0, 0, 1, 1]
    assert "Linac 1 is silent: no log since 2026-03-06 09:00." in text_of(post_office.of("alert")[0])
    send(log_of(PLAN, day=9))
    assert [alerts_by(day) for day in (12, 13)] == [1, 2]


def test_logs_that_are_still_being_read_are_not_a_silence(send, machine, clock):
    send(log_of(PLAN))
    clock.now = datetime(2026, 3, 6, 7, tzinfo=UTC)
    upload(log_of(PLAN, day=3).items(), machine, None)
    Run.objects.update(started_at=clock.now)
    alert_on_stuck_runs_and_silent_linacs()
    assert not Alert.objects.exists()


def test_one_digest_a_day_at_the_clinics_time(clock, post_office):
    Clinic.objects.create(time_zone="America/New_York", digest_at=time(6, 30))
    clock.now = datetime(2026, 3, 7, 11, 30, tzinfo=UTC)
    sent = []
    for _ in range(50):  # through the start of summer time
        clock.tick()
        sent += [f"{clock.now:%d %H:%M}"] * (len(post_office.mails) - len(sent))
        clock.now += timedelta(hours=1)
    assert sent == ["07 11:30", "08 10:30", "09 10:30"]


def test_after_an_outage_only_the_latest_digest_goes(clock, post_office):
    post_office.close()
    for _ in range(3):
        clock.tick(days=1)
    post_office.open()
    clock.tick(hours=1)
    assert [mail["Subject"][:20] for mail in post_office.mails] == ["QA digest 2026-03-05"]
    assert Mail.objects.filter(state="dropped").count() == 2
