"""What runs inside the stored installation: filling it, and later opening everything in it."""

from django.apps import apps
from django.test import Client
from django.urls import reverse

from apps.accounts.models import User
from apps.accounts.services import save_user
from apps.deliveries.models import FieldDetail
from apps.plans.models import Plan
from apps.registry.models import ModelVersion
from apps.registry.selectors import bundle_of
from apps.review import services as review
from apps.review.evidence import Evidence
from apps.review.models import Kind
from apps.review.standing import Standing
from ml_engine.gpr.inputs import FieldInput


def fill():
    physicist = save_user(None, User(username="physicist", roles=["physicist", "administrator"]))
    plan = Plan.objects.filter(beams__isnull=False, fields__isnull=False).earliest("pk")
    review.note(physicist, plan, Kind.COMMENT, "Simulated.")
    review.decide(
        physicist, plan, Kind.ACCEPT_WITH_REASON, "Simulated.", seen=Standing(Evidence(plan)).fingerprint
    )


def walk():
    client = Client(headers={"host": "localhost"})
    client.force_login(User.objects.get(username="physicist"))
    rows = [
        row
        for model in apps.get_models()
        if hasattr(model, "get_absolute_url")
        for row in model.objects.all()
    ]
    reports = [reverse("review:report", args=[plan.pk]) for plan in Plan.objects.all()]
    for url in ["/", *reports, *(row.get_absolute_url() for row in rows)]:
        assert client.get(url, follow=True).status_code == 200, url
    for version in ModelVersion.objects.all():
        assert bundle_of(version).card.task == version.task
    for detail in FieldDetail.objects.exclude(model_input=None):
        FieldInput.from_bytes(bytes(detail.model_input))
