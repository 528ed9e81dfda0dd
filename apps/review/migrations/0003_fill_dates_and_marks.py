from datetime import date

from django.db import migrations

URGENT = 25


def queue_the_work(apps, schema_editor):
    """The new columns need today's rules, so a worker fills them. Failures lead the worklist meanwhile."""
    reviews, jobs = apps.get_model("review", "Review").objects, apps.get_model("jobs", "Job").objects
    if not reviews.exists():
        return
    reviews.filter(status__lte=URGENT).update(sort_on=date.min)
    # An upgrade from 0.1.0 weighs every plan again anyway, once its fields are sorted.
    if not jobs.filter(kind="upgrades.catch_up", state="queued").exists():
        jobs.create(kind="review.refresh_all", title="Work out every plan's dates and marks", queue="cpu")
    jobs.create(
        kind="plans.add_leaf_speeds",
        title="Work out stored plans' leaf speeds after the upgrade",
        queue="cpu",
    )


class Migration(migrations.Migration):
    dependencies = [("review", "0002_policy_and_dates"), ("upgrades", "0002_after_0_1_0")]
    operations = [migrations.RunPython(queue_the_work)]
