"""How much work a night takes, counted."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from apps.deliveries import plan_copies
from apps.deliveries.models import Field, PlanCopy
from apps.files.services import read, storing
from apps.intake.services import batches
from apps.plans import selectors as plans
from ml_engine.errors import InputError
from tests.simulated import a_plan, fraction_of, plan_file

PLAN = a_plan(beams=3)


@pytest.fixture
def parsed(monkeypatch):
    """The RT Plans that are parsed from now on, by a worker that has just started."""
    calls, parse = [], plans.parse_plan
    monkeypatch.setattr(plans, "parse_plan", lambda data: calls.append(data) or parse(data))

    def restart():
        calls.clear()
        plans._parsed.cache_clear()
        plan_copies._kept.cache_clear()
        return calls

    yield restart
    restart()


def test_more_logs_of_a_stored_plan_cost_no_more_queries_and_no_parsing(night, parsed):
    night(plan_file(PLAN), fraction_of(PLAN, sidecar=False))
    queries = []
    for days in ([1], [2, 3, 4]):
        calls = parsed()
        with CaptureQueriesContext(connection) as made:
            night(*(fraction_of(PLAN, day, sidecar=False) for day in days))
        # Trends are summed up a day at a time.
        queries.append(sum("trends_" not in query["sql"] for query in made))
        assert calls == []
    assert Field.objects.filter(beam__isnull=False, verdict="clean").count() == 15
    assert queries[1] <= queries[0]


def test_another_release_reads_the_plan_for_itself(night, parsed, monkeypatch):
    night(plan_file(PLAN))
    PlanCopy.objects.update(release="0.0.1", beams=b"in another form")
    calls = parsed()
    night(fraction_of(PLAN))
    assert len(calls) == 1 and Field.objects.filter(beam__isnull=False, verdict="clean").count() == 3

    def refuse(data):
        raise InputError("its weights do not rise")

    PlanCopy.objects.update(release="0.0.1")
    parsed()
    monkeypatch.setattr(plans, "parse_plan", refuse)
    night(fraction_of(PLAN, 1))
    assert Field.objects.filter(reason__contains="its plan is now refused").count() == 3


def test_a_thousand_files_take_few_batches_and_the_last_are_small():
    found = [range(1000)[batch] for batch in batches(1000)]
    assert [number for batch in found for number in batch] == list(range(1000))
    assert len(found) <= 20 and max(map(len, found[-4:])) == 25


def test_files_stored_together_take_one_query(db, django_assert_num_queries):
    contents = [b"stored together %d" % number for number in (1, 2, 3, 1)]
    with django_assert_num_queries(1), storing() as keep:
        hashes = list(map(keep, contents))
    assert list(map(read, hashes)) == contents
