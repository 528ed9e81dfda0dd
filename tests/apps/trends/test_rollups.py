from datetime import datetime, timedelta

import numpy as np
import pytest
from django.utils import timezone

from apps.deliveries.models import Field, Log
from apps.deliveries.services import mark_cut_short
from apps.intake.services import upload
from apps.jobs.models import Job
from apps.jobs.services import enqueue
from apps.machines.models import Clinic
from apps.machines.services import save_clinic
from apps.plans.services import import_plan
from apps.predictions.selectors import of_fields
from apps.trends import services
from apps.trends.models import LeafDay, Span, Stale, Summary, errors_mm
from ml_engine.simulation.linac import Faults, deliver
from ml_engine.simulation.log_files import trajectory_files
from ml_engine.simulation.plan_file import plan_bytes
from ml_engine.simulation.plans import simulate_plan
from ml_engine.trends.leaves import OWN_OFFSET
from tests.apps.trends.rows import day, noon


def summaries(metric, span=Span.DAY):
    while services.rebuild_next_quarter():
        pass
    rows = Summary.objects.filter(metric=metric, span=span).order_by("start")
    return list(rows.values_list("start", "count", "total", "low", "high"))


def test_a_log_is_counted_once_through_a_repeat_and_a_late_plan(machine, run_jobs):
    plan = simulate_plan(3, "sliding_window", beams=1, size_mm=60)
    field = deliver(plan.beams[0], np.random.default_rng(0), Faults(leaf_offsets_mm={(1, 29): 0.2}, holds=2))
    files = trajectory_files(plan, [field], datetime(2025, 3, 3, 9))  # noqa: DTZ001
    for _ in range(2):
        upload(files.items(), machine, None)
        run_jobs()
    import_plan(plan_bytes(plan))
    run_jobs()

    assert Field.objects.get().revision == 2
    assert not Stale.objects.exists()
    rate = of_fields().get().rate_3_2
    for span in Span:
        assert [row[1:] for row in summaries("holds", span)] == [(1, 2, 2, 2)]
        assert [row[1:] for row in summaries("rate_3_2", span)] == [(1, rate, rate, rate)]
    (leaves_mm,) = errors_mm([LeafDay.objects.get().errors], 60)
    assert leaves_mm[OWN_OFFSET, 1, 29] == pytest.approx(0.2, abs=0.04)
    assert {job.group for job in Job.objects.filter(kind=services.CATCH_UP_JOB)} == {
        ""
    }  # no run waits for it


def test_late_fields_and_fields_set_aside_change_their_day_week_and_month(records):
    records.field(noon(0), holds=1)
    stalled = records.field(noon(8), holds=10)
    assert summaries("holds", Span.MONTH) == [(day(-2), 2, 11, 1, 10)]

    records.field(noon(1), holds=4)
    mark_cut_short(stalled.log)

    assert summaries("holds") == [(day(0), 1, 1, 1, 1), (day(1), 1, 4, 4, 4)]
    assert summaries("holds", Span.WEEK) == [(day(0), 2, 5, 1, 4)]
    assert summaries("holds", Span.MONTH) == [(day(-2), 2, 5, 1, 4)]
    assert sorted(LeafDay.objects.values_list("day", flat=True)) == [day(0), day(1)]


def test_a_prediction_counts_when_it_comes_and_only_for_the_current_analysis(records):
    field = records.field(noon(0))
    assert summaries("rate_3_2") == []
    records.predict(field, 97)
    assert summaries("rate_3_2") == [(day(0), 1, 97, 97, 97)]
    field.revision = 2
    field.save()
    assert summaries("rate_3_2") == []


def test_summaries_equal_a_plain_count_whatever_the_order_of_arrival(records):
    rng = np.random.default_rng(1)
    for _ in range(4):
        for minutes in rng.integers(0, 300 * 24 * 60, 12).tolist():
            records.field(noon(0, minutes), holds=int(rng.integers(9)))
        services.rebuild_next_quarter()  # and not to the end
    holds = list(Field.objects.values_list("holds", flat=True))
    for span in Span:
        rows = summaries("holds", span)
        assert (sum(row[1] for row in rows), sum(row[2] for row in rows)) == (48, sum(holds))


def test_days_are_the_clinics_even_after_its_zone_changes(records):
    records.field(noon(0, 11 * 60))
    Log.objects.update(format="trf")  # which states its own zone
    assert summaries("holds")[0][0] == day(0)
    save_clinic(None, Clinic(time_zone="Asia/Kolkata"))
    assert [row[0] for row in summaries("holds")] == [day(1)]
    assert LeafDay.objects.get().day == day(1)


def test_the_job_waits_for_a_run_but_not_for_ever_and_does_not_pile_up(records):
    queued = Job.objects.filter(kind=services.CATCH_UP_JOB)
    records.field(noon(0))
    enqueue("deliveries.relink", field_ids=[])
    services.catch_up_if_due()
    assert not queued.exists()

    Stale.objects.update(noted_at=timezone.now() - timedelta(minutes=11))
    for state in (Job.State.QUEUED, Job.State.FAILED):
        services.catch_up_if_due()
        queued.update(state=state)
    services.catch_up_if_due()
    assert queued.count() == 1
