from dataclasses import replace

import pytest

from apps.audit.models import Entry
from apps.deliveries.linking import fields_that_may_deliver
from apps.deliveries.models import Field
from apps.deliveries.services.storing import Batch
from apps.files.services import store_all
from apps.intake.selectors import stuck
from apps.machines.services import set_limits
from apps.plans.models import Beam, Plan
from apps.plans.services import import_plan
from apps.predictions.selectors import of_field
from apps.review.models import Review
from ml_engine.simulation.plan_file import plan_bytes
from tests.simulated import MONDAY, a_plan, fraction_of, log_of, plan_file

PLAN = a_plan()


def links():
    return sorted(Field.objects.values_list("link", "beam__number", "verdict"))


@pytest.mark.parametrize("plan_first", [True, False])
@pytest.mark.parametrize("same_uid", [True, False])
def test_fields_find_their_beams_whichever_comes_first(send, plan_first, same_uid):
    files = [plan_file(PLAN if same_uid else replace(PLAN, uid="1.2.3")), fraction_of(PLAN)]
    for some in files if plan_first else reversed(files):
        send(some)
    assert links() == [("linked", 1, "clean"), ("linked", 2, "clean")]
    assert not Review.objects.get().plan.is_stand_in
    assert all(of_field(field).count() == 1 for field in Field.objects.all())


def test_a_plan_that_arrives_while_its_log_is_being_analysed_is_not_missed(machine, run_jobs):
    batch = Batch()
    prepared = batch.prepare(machine, store_all(log_of(PLAN)), MONDAY)
    import_plan(plan_bytes(PLAN))
    run_jobs()
    batch.store([prepared])
    run_jobs()
    assert links() == [("linked", 1, "clean")]


def test_a_log_with_no_plan_is_checked_and_listed(send, physicist_client):
    send(log_of(PLAN, bank_offset_mm=(1, 0)))
    assert links() == [("none", None, "action")]
    assert "Leaf bank B, 0.99 mm too open" in physicist_client.get("/").text


def test_doubt_goes_to_a_person_whose_word_then_stands(send, physicist_client):
    send(plan_file(replace(PLAN, uid="1.2.3")), plan_file(replace(PLAN, uid="1.2.4")), log_of(PLAN))
    field, beam = Field.objects.get(), Beam.objects.get(plan__uid="1.2.4", number=1)
    assert (field.link, field.plan.is_stand_in) == ("doubtful", True)
    assert "2 beams fit equally well" in physicist_client.get("/deliveries/doubtful/").text
    physicist_client.post(
        f"/deliveries/{field.pk}/link/", {"beam": beam.pk, "reason": "The later export was used"}
    )
    send(plan_file(PLAN))
    assert Field.objects.get().beam == beam
    assert Entry.objects.get(action="field.linked").reason == "The later export was used"


def test_a_plan_changed_under_its_uid_is_a_new_plan_and_claims_its_logs(send):
    changed = replace(PLAN, beams=a_plan(seed=2).beams)
    send(plan_file(PLAN), log_of(changed))
    assert "stored plan" in Field.objects.get().reason
    assert send(plan_file(changed)).counts["other_files"] == 1
    assert (links(), Field.objects.get().plan) == ([("linked", 1, "clean")], Plan.objects.first())
    assert send(plan_file(changed)).counts["duplicates"] == 1


def test_a_dynalog_arc_is_not_assessed_until_its_plan_comes(send):
    arc = a_plan(beams=1, technique="vmat")
    assert send(log_of(arc, dynalog=True)).counts["predicted"] == 0
    assert "needs its plan" in Field.objects.get().reason
    send(plan_file(arc))
    field = Field.objects.get()
    assert (field.verdict, of_field(field).count()) == ("clean", 1)
    assert field.delivered_mu == pytest.approx(arc.beams[0].delivery.total_mu, rel=1e-3)


def test_a_field_keeps_the_limits_it_was_judged_by(send, physicist, machine):
    send(log_of(PLAN, leaf_offsets_mm={(0, 30): 0.2}))
    set_limits(physicist, machine, "step_and_shoot", {"leaf_rms_tolerance_mm": 0.1}, "Our leaves do better")
    send(log_of(PLAN, day=1, leaf_offsets_mm={(0, 30): 0.2}), plan_file(PLAN))
    assert list(Field.objects.values_list("verdict", "link")) == [
        ("tolerance", "linked"),
        ("clean", "linked"),
    ]


@pytest.mark.parametrize(("folder", "beams"), [("truebeam", [16, 16]), ("elekta", [4, 5, 6])])
@pytest.mark.parametrize("plan_first", [True, False])
def test_real_logs_link_to_their_real_plans(send, real_data, folder, beams, plan_first):
    files = {path.name: path.read_bytes() for path in (real_data / "logs/with-plan" / folder).iterdir()}
    both = [{"plan.dcm": files.pop("plan.dcm")}, files]
    for some in both if plan_first else reversed(both):
        send(some)
    assert links() == [("linked", number, "clean") for number in beams]


def test_the_plan_that_a_log_names_takes_it_from_a_look_alike(send):
    send(plan_file(replace(PLAN, uid="1.2.3")), fraction_of(PLAN))
    send(plan_file(PLAN))
    assert {field.plan.uid for field in Field.objects.all()} == {PLAN.uid}


def test_a_new_plan_is_compared_in_full_only_with_fields_that_could_be_its_own(send):
    send(log_of(PLAN), log_of(replace(PLAN, uid="1.2.3", beams=a_plan(2, technique="vmat").beams), day=1))
    plan, _ = import_plan(plan_bytes(PLAN))
    assert fields_that_may_deliver(plan) == [Field.objects.get(plan__uid=PLAN.uid).pk]


def _log_and_sidecar(plan):
    files = {f"renamed_copy_Field 1_20260302090000{name[-4:]}": data for name, data in log_of(plan).items()}
    return [{name: files[name]} for name in sorted(files)]


@pytest.mark.parametrize("step", [1, -1])
def test_a_log_and_its_sidecar_sent_one_by_one_find_each_other(send, step):
    for one in _log_and_sidecar(PLAN)[::step]:
        send(one)
    assert (Field.objects.get().plan.uid, stuck().count()) == (PLAN.uid, 0)


def test_a_sidecar_is_kept_when_another_worker_stores_its_log_first(machine):
    log, sidecar = _log_and_sidecar(PLAN)
    batch = Batch()
    for one in [batch.prepare(machine, store_all(files), MONDAY) for files in (log, log | sidecar)]:
        batch.store([one])
    assert Field.objects.get().plan.uid == PLAN.uid


def test_a_late_sidecar_takes_its_log_from_another_patients_plan(send):
    log, sidecar = _log_and_sidecar(own := a_plan(technique="vmat", complexity=0.5))
    send(plan_file(replace(own, uid="1.2.3", patient_id="renamed")), log)
    assert Field.objects.get().plan.patient_identifier == "renamed"
    send(log | sidecar)
    field = Field.objects.get()
    assert (field.link, field.plan.patient_identifier) == ("none", own.patient_id)


def test_the_beams_that_a_re_export_left_alone_link_to_it(send):
    changed = replace(PLAN, beams=(PLAN.beams[0], a_plan(seed=2).beams[1]))
    send(plan_file(PLAN))
    send(plan_file(changed), fraction_of(changed))
    assert set(Field.objects.values_list("link", "plan")) == {("linked", Plan.objects.first().pk)}


def test_a_static_beam_is_not_missed_among_dynalogs(send):
    hybrid = replace(PLAN, beams=(PLAN.beams[0], a_plan(technique="static").beams[1]))
    send(plan_file(hybrid), log_of(hybrid, dynalog=True))
    assert "No log" not in Review.objects.get().reason
    send(log_of(hybrid, day=1))
    assert "No log of beam 2" in Review.objects.get().reason
