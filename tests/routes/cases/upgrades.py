from apps.plans.models import Plan
from apps.upgrades.models import Rereading
from tests.routes.site import opens, submits

opens("upgrades:list", shows="Every stored file reads as it was stored")


@submits("upgrades:rereading")
def close(site):
    plan = Plan.objects.exclude(original=None).first()
    row = Rereading.objects.create(
        kind="plan", subject_id=plan.pk, title="A plan", differences=["It differs."]
    )
    site.submit(site.open("upgrades:rereading", row.pk), reason="Uploaded again")
    assert Rereading.objects.get().reason == "Uploaded again"
