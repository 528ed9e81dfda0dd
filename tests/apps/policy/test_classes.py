"""Which class a plan takes, and which rules can be signed."""

from dataclasses import replace
from datetime import timedelta

import pytest
from django.db import DatabaseError

from apps.audit.models import Entry
from apps.policy import services
from apps.policy.classifying import Classed, PlanFacts
from apps.policy.models import Policy
from apps.policy.rules import OFFERED, Measure, Needs, PlanClass, Rules, matches
from ml_engine.errors import InputError
from tests.apps.policy.department import days_ago

LOGS, MEASURED = Needs(logs=True), Needs(measurement=Measure.ALWAYS)
REST = PlanClass("Rest", LOGS)


def classed(rules=OFFERED, techniques=("static",), doses=(2.0,), machines=(1,), patient="P-1"):
    return Classed(Policy(rules=rules), PlanFacts(patient, frozenset(techniques), frozenset(machines), doses))


@pytest.mark.parametrize(
    ("techniques", "doses", "name"),
    [
        (["static", "dynamic_wedge"], (2.0,), "Unmodulated"),
        (["static"], (8.0,), "Unmodulated"),
        (["static"], (18.0,), "Stereotactic, fixed fields"),
        (["vmat"], (2.0, 2.1), "Modulated"),
        (["static", "sliding_window"], (2.0,), "Modulated"),
        (["vmat"], (4.9999999,), "Stereotactic"),
        (["arc"], (12.0,), "Stereotactic"),
        (["vmat"], (), "Stereotactic (assumed)"),
        (["vmat"], (2.0, 7.0), "Stereotactic (assumed)"),
        (["static", ""], (2.0,), "Modulated (assumed)"),
        ([], (), "Stereotactic (assumed)"),
    ],
)
def test_the_offered_classes(techniques, doses, name):
    assert classed(techniques=techniques, doses=doses).name == name


@pytest.mark.parametrize(
    ("lenient", "sure", "unsure"),
    [
        ({"techniques": ("static",)}, {}, {"techniques": ("static", "vmat")}),
        ({"machine_ids": (1,)}, {}, {"machines": (1, 2)}),
        ({"machine_ids": (1,)}, {}, {"machines": (None,)}),
        ({"patient_patterns": ("P-*",)}, {}, {"patient": ""}),
        ({"from_dose_gy": 1.0}, {}, {"doses": ()}),
    ],
)
def test_a_lenient_class_takes_only_a_plan_that_is_wholly_and_surely_of_it(lenient, sure, unsure):
    rules = Rules((PlanClass("Easy", LOGS, **lenient), PlanClass("Rest", MEASURED)))
    assert classed(rules, **sure).needs == LOGS
    assert classed(rules, **unsure).needs == Needs(logs=True, measurement=Measure.ALWAYS)


def test_two_classes_criteria_combine_to_the_tighter_of_each():
    both = [
        replace(MEASURED, criteria="2%/2mm", tolerance_percent=90),
        replace(MEASURED, criteria="3%/1mm", tolerance_percent=95),
    ]
    assert Needs.strictest(both) == replace(MEASURED, criteria="2%/1mm", tolerance_percent=95)


@pytest.mark.parametrize(
    ("pattern", "patient_id", "expected"),
    [
        ("qa_*", " QA_TB_MORNING ", True),
        ("QA_*", "AQA_1", False),
        ("99??", "9901", True),
        ("99??", "99012", False),
        ("[0-9]*", "123", False),
        ("(a+)+$", "aaaa", False),
        ("a.b", "axb", False),
        ("*", "", False),
        ("*a" * 31 + "b", "a" * 5000, False),  # a backtracking matcher would never end
    ],
    ids=lambda value: str(value)[:12],
)
def test_patterns(pattern, patient_id, expected):
    assert matches(patient_id, [pattern]) == matches(patient_id, ["other", pattern, "a*b*c"]) == expected
    assert not matches(patient_id, [])


@pytest.mark.parametrize(
    ("rules", "words"),
    [
        (Rules(()), "from 1 to 20 classes"),
        (Rules((PlanClass("Arcs", LOGS, ("vmat",)),)), "last class must have no conditions"),
        (Rules((PlanClass("Rest"),)), "needs nothing"),
        (Rules((PlanClass("rest", LOGS, ("vmat",)), REST)), "same name"),
        (
            Rules((OFFERED.classes[2], PlanClass("SRS", MEASURED, ("vmat",), (), 9.0), REST)),
            "No plan can reach SRS",
        ),
        (Rules((PlanClass("Rest", replace(MEASURED, criteria="2%/2mm")),)), "both criteria and a tolerance"),
        (
            Rules((PlanClass("Rest", replace(LOGS, criteria="2%/2mm", tolerance_percent=95)),)),
            "always be measured",
        ),
        (Rules((REST,), ("*",)), "fits too many"),
        (Rules((REST,), ("1*?",)), "fits too many"),
        (Rules((REST,), ("Q" * 65,)), "at most 50 patterns"),
        (Rules((REST,), go_live_on=days_ago(-40)), "at most 31 days ahead"),
    ],
)
def test_unsound_rules_are_refused(department, rules, words):
    with pytest.raises(InputError, match=words):
        department.propose(rules)


def test_a_signature_covers_the_preview_and_follows_the_policy_in_force(department, make_user):
    def sign(draft, user=department.user, seen=None):
        return services.sign_draft(user, draft, "Agreed", seen=seen or services.fingerprint(draft))

    unseen = services.propose(department.user, OFFERED, follows=0)
    with pytest.raises(InputError, match="not been worked out"):
        sign(unseen)
    first, rival = department.propose(), department.propose(test_patterns=())
    with pytest.raises(InputError, match="evidence has changed"):
        sign(first, seen=services.fingerprint(unseen))
    with pytest.raises(InputError, match="Only a physicist"):
        sign(first, make_user("boss", "administrator"))
    rival.made_at -= timedelta(days=2)
    with pytest.raises(InputError, match="over a day old"):
        sign(rival)

    policy = sign(first)
    entry = Entry.objects.get(action="policy.signed")
    assert (policy.number, entry.page, entry.details["rules"]) == (1, "/policy/1/", OFFERED.lines)
    with pytest.raises(InputError, match="another policy meanwhile"):
        sign(rival)
    with pytest.raises(InputError, match="another policy meanwhile"):
        services.propose(department.user, rival.rules, follows=0)
    with pytest.raises(DatabaseError, match="append-only"):
        Policy.objects.update(reason="Other")


def test_a_lenient_class_before_a_stricter_one_is_pointed_out():
    wedges = PlanClass("Wedges", LOGS, ("dynamic_wedge",))
    (caution,) = Rules((wedges, OFFERED.classes[0], OFFERED.classes[1], REST)).cautions
    assert caution.startswith(
        "A plan that fits both Wedges and Stereotactic, fixed fields will need only logs"
    )
    assert OFFERED.cautions == []
