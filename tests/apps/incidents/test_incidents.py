import re
from dataclasses import replace
from datetime import UTC, date, timedelta
from itertools import permutations
from types import SimpleNamespace

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from apps.alerts.models import Alert
from apps.audit.models import Entry as AuditEntry
from apps.deliveries import selectors as deliveries
from apps.deliveries.models import Field
from apps.deliveries.services import mark_cut_short
from apps.deliveries.services.corrections import move_logs
from apps.deliveries.services.storing import Batch
from apps.deliveries.wording import beam_cell
from apps.dose_checks.updating import update
from apps.files.services import store_all
from apps.incidents import selectors, services
from apps.incidents.dossier import Dossier
from apps.incidents.models import Entry, Incident
from apps.jobs.services import enqueue
from apps.machines.models import Machine
from apps.machines.services import record_service, withdraw_service
from apps.plans.models import Plan
from apps.plans.services import import_plan
from apps.policy import services as policy
from apps.policy.rules import OFFERED
from apps.predictions.triage import Outcome
from apps.review.models import Review
from ml_engine.delivery.faults import Part
from ml_engine.errors import InputError
from ml_engine.simulation.plan_file import plan_bytes
from tests.apps.predictions.clinic import arrive, commission, constant_model, verdict
from tests.simulated import MONDAY, a_plan, log_of

ANN, BOB = a_plan(1, beams=1, patient_id="ANN"), a_plan(2, beams=1, patient_id="BOB")
A31 = {"leaf_offsets_mm": {(1, 30): 2}}


@pytest.fixture
def store(machine):
    """Stores logs without the jobs that follow, which incidents do not wait for."""

    def store(*logs):
        batch = Batch()
        batch.store([batch.prepare(machine, store_all(files), MONDAY) for files in logs])

    return store


@pytest.fixture
def close(physicist, monkeypatch):
    """Signs on the evening of a day, counted from the logs' first."""

    def close(incident, day=None, kind=Entry.Kind.RETURN):
        with monkeypatch.context() as patch:
            if day is not None:
                evening = MONDAY.replace(hour=20, tzinfo=UTC) + timedelta(days=day)
                patch.setattr(AuditEntry._meta.get_field("at"), "_get_default", lambda: evening)
            incident.refresh_from_db()
            return services.close(physicist, incident, kind, "Checked", seen=Dossier(incident).evidence)

    return close


def rows():
    found = selectors.incidents().order_by("began_at", "name")
    return [(one.title, one.state, one.patient_count, one.field_count) for one in found]


def test_one_leaf_makes_one_incident_and_one_sentence_on_each_plan(store, machine):
    plan, _ = import_plan(plan_bytes(ANN))
    store(*(log_of(ANN, day=day, **(A31 if day in (2, 3) else {})) for day in range(4)))
    store(log_of(BOB, day=3, minute=30, **A31))
    assert rows() == [("Leaf A31, 2 mm too open", "open", 2, 3)]
    incident = selectors.open_by_machine()[machine.pk]
    assert [(one.words, one.incident) for one in selectors.plan_findings([plan.pk])] == 2 * [
        ("Leaf A31, 2 mm too open, fractions 3–4.", incident)
    ]
    assert sorted(Alert.objects.values_list("kind", "text")) == [
        ("incident", "Linac 1: Leaf A31, 2 mm too open. It is at action level.")
    ]


def test_each_cause_has_its_own_incident_and_other_findings_have_none(store):
    store(log_of(ANN, mu_scale=1.03, **A31), log_of(BOB, minute=9, stop_at=0.5, collimator_offset_deg=3))
    store(log_of(BOB, day=1, stop_at=0.5))
    assert [row[0] for row in rows()] == [
        "Leaf A31, 2 mm too open",
        "Output, 3% too many MU",
        "Collimator, 3° off",
    ]
    stopped = Field.objects.get(sightings__incident__name="Collimator")
    (said,) = (one for one in selectors.plan_findings([stopped.plan_id]) if one.field_id == stopped.pk)
    assert said.words.startswith("Collimator, 3° off, fraction 1. The beam was interrupted")
    assert said.incident is None
    assert Alert.objects.filter(key=f"field:{stopped.pk}").exists()


def test_logs_find_their_incident_in_any_order(store, close):
    """The return is signed on day 2, so day 1 is the old fault and days 3 and 4 are a new one."""
    store(log_of(ANN, **A31))
    close(Incident.objects.get(), day=2)
    logs = [log_of(BOB, day=day, **A31) for day in (1, 3, 4)]
    for order in list(permutations(logs))[1::2]:
        with transaction.atomic():
            for log in order:
                store(log)
            assert [row[1:] for row in rows()] == [("reopened", 2, 2), ("open", 1, 2)]
            transaction.set_rollback(True)


def test_a_late_log_needs_a_signature_of_its_own_which_leaves_the_end_where_it_was(store, close):
    store(log_of(ANN, **A31))
    first = close(incident := Incident.objects.get(), day=2)
    assert selectors.open_by_machine() == {}
    Alert.objects.all().delete()
    store(log_of(BOB, day=1, **A31))
    dossier = Dossier(Incident.objects.get())
    assert [(one.plan.patient_identifier, one.is_new) for one in dossier.plans] == [
        ("BOB", True),
        ("ANN", False),
    ]
    assert "does not cover 1 field" in dossier.why_reopened
    assert "reopened" in Alert.objects.get().text
    close(incident, day=5)
    store(log_of(BOB, day=4, **A31))
    assert [row[1] for row in rows()] == ["returned", "open"]
    assert Incident.objects.get(pk=incident.pk).ended_at == first.at


def test_a_signature_covers_only_what_its_signer_saw(store, physicist):
    store(log_of(ANN, **A31))
    seen = Dossier(incident := Incident.objects.get()).evidence
    store(log_of(BOB, day=1, **A31))
    with pytest.raises(InputError, match="evidence has changed"):
        services.close(physicist, incident, Entry.Kind.RETURN, "Checked", seen=seen)
    assert rows()[0][1] == "open"


def test_a_plan_that_comes_after_the_return_does_not_undo_it(send, close):
    send(log_of(ANN, **A31))
    close(Incident.objects.get())
    send({"plan.dcm": plan_bytes(ANN)})
    assert rows() == [("Leaf A31, 2 mm too open", "returned", 1, 1)]
    assert selectors.of_plan(Plan.objects.exclude(original=None).get().pk).count() == 1


def test_an_incident_is_mailed_again_only_when_it_reaches_action_level(store):
    for day, offset_mm, mailed in ((0, 0.5, 1), (1, 0.6, 1), (2, 2, 2), (3, 2.5, 2)):
        store(log_of(ANN, day=day, leaf_offsets_mm={(1, 30): offset_mm}))
        assert Alert.objects.count() == mailed
    (said, *_) = selectors.plan_findings([Plan.objects.get().pk])
    assert said.words == "Leaf A31, at worst 2.5 mm too open, fractions 1–4."


def test_a_withdrawn_return_opens_it_again_and_it_takes_the_next_logs(store, close, physicist):
    store(log_of(ANN, **A31))
    signed = close(Incident.objects.get(), day=0)
    services.withdraw(physicist, signed, "I signed for the wrong linac")
    store(log_of(ANN, day=1, **A31))
    assert [row[1:] for row in rows()] == [("open", 1, 2)]
    with pytest.raises(InputError, match="already been withdrawn"):
        services.withdraw(physicist, signed, "Again")


def test_a_return_can_be_withdrawn_after_the_next_incident_has_begun(store, close, physicist):
    store(log_of(ANN, **A31))
    signed = close(Incident.objects.get(), day=0)
    store(log_of(ANN, day=1, **A31))
    services.withdraw(physicist, signed, "The motor was never changed")
    assert [row[1:] for row in rows()] == [("open", 1, 1), ("open", 1, 1)]


def test_a_return_falls_with_the_service_that_it_relied_on(store, close, physicist, machine):
    store(log_of(ANN, day=1, **A31))
    incident = Incident.objects.get()
    assert "No service" in Dossier(incident).cautions[0]
    event = record_service(physicist, machine, "mlc", date(2026, 3, 3), "A new motor")
    store(log_of(ANN, day=2, **A31))
    incident.refresh_from_db()
    assert "seen on 2026-03-04, after the last service" in Dossier(incident).cautions[0]
    close(incident)
    withdraw_service(physicist, event, "That was the other linac")
    assert rows()[0][1] == "reopened"


def test_a_mistaken_incident_hides_no_later_log(store, close):
    store(log_of(ANN, day=1, **A31))
    close(Incident.objects.get(), kind=Entry.Kind.MISTAKE)
    assert selectors.open_by_machine() == {}
    services.gather_fields([Field.objects.get().pk])
    store(log_of(BOB, **A31))
    assert [row[1] for row in rows()] == ["open", "mistaken"]


def test_the_incident_follows_a_log_to_its_right_linac(store, physicist):
    store(log_of(ANN, **A31))
    other = Machine.objects.create(name="Linac 2")
    move_logs(physicist, [Field.objects.get().log_id], other, "It was there")
    assert list(selectors.open_by_machine()) == [other.pk]
    assert [alert.text[:7] for alert in Alert.objects.all()] == ["Linac 2"]
    mark_cut_short(Field.objects.get().log)
    assert [row[1] for row in rows()] == ["lapsed", "lapsed"]


def test_a_drift_and_the_fault_that_it_becomes_are_one_incident(store, close, machine):
    def drift(first_day):
        services.note_drift(
            machine, 1, 30, 60, first_day, "0.20 mm further open than its baseline", "/trends/"
        )

    drift(date(2026, 2, 20))
    drift(date(2026, 2, 20))
    assert rows() == [("Leaf A31, drifting: 0.20 mm further open than its baseline", "open", 0, 0)]
    store(log_of(ANN, **A31))
    close(Incident.objects.get(), day=1)
    drift(date(2026, 2, 20))  # the trend needs days to forget
    assert rows() == [("Leaf A31, 2 mm too open", "returned", 1, 1)]
    drift(date(2026, 4, 1))
    assert selectors.is_open(machine.pk, 1, 30)


def test_a_report_is_ended_only_by_a_signature(physicist, machine):
    def report(days_ago):
        seen_at = timezone.now() - timedelta(days=days_ago)
        return services.report(physicist, machine, Part("output"), "Output", seen_at, "4% high")

    incident = report(300)
    with pytest.raises(InputError, match="rests on this report alone"):
        services.withdraw(physicist, Entry.objects.get(), "A typo in the date")
    assert report(3) == incident
    services.withdraw(physicist, Entry.objects.first(), "A typo in the date")
    incident.refresh_from_db()
    assert (incident.is_open, (timezone.now() - incident.began_at).days) == (True, 3)


def test_an_upgrade_gathers_the_last_months_faults(store, run_jobs, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(services, "gather_fields", lambda field_ids: None)
        store(log_of(ANN, mu_scale=1.05), log_of(ANN, day=1, **A31))
    Field.objects.filter(pk=Field.objects.first().pk).update(delivered_at=timezone.now())
    enqueue("incidents.gather_recent")
    run_jobs()
    assert [row[0] for row in rows()] == ["Leaf A31, 2 mm too open"]


def test_the_api_gives_patients_and_withdrawn_entries(store, physicist, physicist_client):
    store(log_of(ANN, **A31))
    incident = Incident.objects.get()
    services.add_note(physicist, incident, "Called")
    services.withdraw(physicist, services.add_note(physicist, incident, "Fixed"), "Not yet")
    (listed,) = physicist_client.get("/api/incidents?state=open").json()["items"]
    found = SimpleNamespace(**physicist_client.get(f"/api/incidents/{incident.pk}").json())
    assert (found.incident, listed["part"], listed["patient_count"]) == (listed, "leaf:1:30", 1)
    assert [(one["patient_identifier"], one["fractions"]) for one in found.plans] == [("ANN", "fraction 1")]
    assert [one["withdrawn_because"] for one in found.entries] == [None, "Not yet"]
    assert AuditEntry.objects.filter(action="record.opened", patient="ANN").exists()


def test_the_page_is_on_each_patients_trail_after_one_insert(store, physicist_client):
    store(log_of(ANN, **A31), log_of(BOB, minute=20, **A31))
    with CaptureQueriesContext(connection) as queries:
        physicist_client.get(page := Incident.objects.get().get_absolute_url())
    opened = AuditEntry.objects.filter(action="record.opened").order_by("pk")
    assert list(opened.values_list("patient", "page")) == [("ANN", page), ("BOB", page)]
    assert sum(one["sql"].startswith('INSERT INTO "audit_entry"') for one in queries) == 1


def test_a_fractions_cell_names_the_fault_and_gives_mu_only_when_they_are_right_or_wrong(store):
    import_plan(plan_bytes(ANN))
    mu = ANN.beams[0].delivery.total_mu
    store(
        log_of(ANN, **A31),
        log_of(ANN, day=1, stop_at=0.5),
        log_of(ANN, day=1, minute=3, start_at=0.5, **A31),
        log_of(ANN, day=2, stop_at=0.5),
        log_of(ANN, day=2, minute=3, start_at=0.5),
        log_of(ANN, day=3, stop_at=0.5),
    )
    assert [beam_cell(parts)[:2] for one in deliveries.fractions() for parts in one.beams.values()] == [
        ("Leaf A31, 2 mm too open", "bad"),
        ("Leaf A31, 2 mm too open", "bad"),
        (f"{mu:.1f} MU in 2 parts", "good"),
        (f"{mu / 2:.1f} MU of {mu:.1f}", "bad"),
    ]


def test_each_patient_has_the_change_in_dose_or_says_that_it_is_unknown(store):
    plan, _ = import_plan(plan_bytes(ANN))
    store(log_of(ANN, mu_scale=1.05), log_of(BOB, minute=9, mu_scale=1.04), log_of(ANN, day=1))
    ann, bob = Dossier(Incident.objects.get()).plans
    assert [ann.dose.tone, bob.dose_change] == ["unknown", "Not assessed. It has no RT Plan."]
    update(plan.pk)
    dose = (
        Dossier(Incident.objects.get()).plans[0].dose
    )  # of the faulty fraction, though a sound one followed
    said = re.fullmatch(
        r"Fraction 1: (.*)% of the prescription in a near-maximum dose. The course so far: (.*)% .* cylinder.",
        dose.words,
    )
    assert float(said[1]) >= 5  # more where the beam enters, since that has more than the prescription
    assert float(said[2]) == pytest.approx(float(said[1]) / 2, abs=0.1)
    assert dose.tone == "bad"
    store(log_of(BOB, day=1, minute=9, mu_scale=1.08))
    assert (
        Dossier(Incident.objects.get()).plans[0].plan == plan
    )  # by its dose, though the other's error is larger


def test_no_model_clears_a_plan_until_the_return_is_signed(store, close, physicist, machine, run_jobs):
    commission(physicist, constant_model(machine), machine)
    plan = arrive(machine)
    run_jobs()
    assert verdict(plan).outcome == Outcome.LOW_RISK
    store(log_of(BOB, **A31))
    run_jobs()
    assert verdict(plan).outcome == Outcome.MEASURE
    assert "while its incident is open: Leaf A31" in Review.objects.get(plan=plan).reason
    assert Review.objects.get(plan__original=None).reason == "Leaf A31, 2 mm too open, fraction 1."
    close(Incident.objects.get())
    run_jobs()
    assert verdict(plan).outcome == Outcome.LOW_RISK
    assert "incident" not in Review.objects.get(plan=plan).reason


def test_a_machine_test_is_no_patient(store, physicist, run_jobs):
    store(log_of(ANN, **A31), log_of(replace(BOB, patient_id="QA_MORNING"), minute=9, **A31))
    assert Incident.objects.get().patient_count == 2
    draft = policy.propose(physicist, OFFERED, follows=0)
    run_jobs()
    draft.refresh_from_db()
    policy.sign_draft(physicist, draft, "As offered", seen=policy.fingerprint(draft))
    assert Incident.objects.get().patient_count == 1
    assert "A machine test." in [one.dose_change for one in Dossier(Incident.objects.get()).plans]
