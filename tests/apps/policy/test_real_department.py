"""A new department's first day, on the public logs and plans."""

from apps.deliveries.models import Field
from apps.machines.models import Machine
from apps.policy.rules import MODULATED
from apps.review.models import Review, Status
from apps.review.selectors import own_rows, shared_causes
from tests.apps.review.cases import standing


def test_only_modulated_patient_plans_and_real_faults_have_a_row(department, real_data):
    folders = sorted({path.parent for path in (real_data / "logs").glob("*/**/*") if path.is_file()})
    plans = sorted((real_data / "plans").glob("*.dcm"))
    assert (len(folders), len(plans)) == (7, 15)
    for folder in folders:
        linac = Machine.objects.create(name=str(folder.relative_to(real_data)), mlc="millennium120")
        department.send({path.name: path.read_bytes() for path in folder.iterdir()}, machine=linac)
    department.send({path.name: path.read_bytes() for path in plans})
    effect = department.propose().effect
    department.sign()

    rows, shared = list(own_rows()), {one.key.partition(":")[0]: one for one in shared_causes()}
    assert (Review.objects.count(), Field.objects.count(), len(rows)) == (43, 58, 16)
    assert effect.rows_after == len(rows) + len(shared)
    for one in rows:
        assert one.plan.patient and standing(one.plan).evidence.facts.techniques & set(MODULATED)
        assert one.next_step.startswith("Measure") and one.due_words.startswith("Before the")
        assert "starter" not in one.reason
    assert all(one.next_step and one.due_words for one in shared.values())
    assert {"no_plan", "dose", "no_machine"} <= shared.keys()

    # The daily test was exported as a curative plan of one fraction, and has been delivered twice.
    morning = Review.objects.get(plan__patient__identifier="QA_TB_MORNING")
    assert (morning.status, morning.fractions_given) == (Status.MACHINE_TEST, 2)
    assert {one.status for one in rows} == {Status.TREATED_UNCHECKED, Status.MEASURE}
