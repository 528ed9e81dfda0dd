"""What runs inside the stored installation: filling it, and later opening everything in it."""

import html
import io
import re
from collections import Counter
from urllib.parse import parse_qs, urljoin, urlsplit

import numpy as np
import pydicom
from django.apps import apps
from django.db.models import F
from django.test import Client
from django.urls import resolve, reverse

from apps.accounts.models import User
from apps.accounts.services import save_user
from apps.beams.demo import commission
from apps.core.records import RecordField, as_stored
from apps.deliveries.models import FieldDetail
from apps.dose.models import Case, DosePrediction
from apps.dose.selectors import planning_case
from apps.dose_checks import backlog
from apps.imaging.volumes import read_volume
from apps.jobs import runner
from apps.jobs.models import Job
from apps.machines.models import Machine
from apps.plans.models import Plan
from apps.policy import services as policy
from apps.policy.rules import OFFERED
from apps.registry.models import ModelVersion
from apps.registry.selectors import bundle_of
from apps.review import services as review
from apps.review.evidence import Evidence
from apps.review.models import Kind
from apps.review.standing import Standing
from ml_engine.gpr.inputs import FieldInput
from ml_engine.voltron.predict import predict

PAGES_A_ROUTE = 14  # the oldest rows come first, and the clinic's later plans only trained its model
API_LISTS = ("today", "machines", "worklist", "plans", "fields", "predictions", "models", "results", "runs")


def fill():
    physicist = save_user(None, User(username="physicist", roles=["physicist", "administrator"]))
    plan = Plan.objects.filter(beams__isnull=False, fields__isnull=False).earliest("pk")
    review.note(physicist, plan, Kind.COMMENT, "Simulated.")
    review.decide(
        physicist, plan, Kind.ACCEPT_WITH_REASON, "Simulated.", seen=Standing(Evidence(plan)).fingerprint
    )
    commission(Machine.objects.get(), physicist)
    draft = policy.propose(physicist, OFFERED, follows=0)
    run_jobs()
    draft.refresh_from_db()
    policy.sign_draft(physicist, draft, "Simulated.", seen=policy.fingerprint(draft))
    run_jobs()


def logged_in():
    client = Client(headers={"host": "localhost"})
    client.force_login(User.objects.get(username="physicist"))
    return client


def run_jobs():
    backlog.dispatch(everything=True)
    while job := Job.objects.filter(state="queued").order_by("id").first():
        runner.run(job.pk)
        job.refresh_from_db()
        assert job.state == "done", (job.kind, job.error)


def open_everything():
    """Every row's page, and every page, report and download that those lead to. Gives the PDFs' routes."""
    client, opened, seen, reports = logged_in(), Counter(), set(), set()
    models = [model for model in apps.get_models() if hasattr(model, "get_absolute_url")]
    waiting = ["/", *(f"/api/{name}" for name in API_LISTS)]
    waiting += [row.get_absolute_url() for model in models for row in model.objects.order_by("pk")]
    for name, rows in (("plans", Plan.objects), ("fields", FieldDetail.objects)):
        waiting += [f"/api/{name}/{row.pk}" for row in rows.order_by("pk")]
    for url in waiting:
        address = urlsplit(url)
        route, keys = resolve(address.path).view_name, frozenset(parse_qs(address.query)) - {"sort", "page"}
        if (address.path, keys) in seen or opened[route, keys] == (2 if keys else PAGES_A_ROUTE):
            continue
        seen.add((address.path, keys))
        opened[route, keys] += 1
        page = client.get(url, follow=True)
        assert page.status_code in (200, 204), url  # a poll with no news has no content
        if page.getvalue().startswith(b"%PDF"):
            reports.add(route)
        elif "html" in page.get("Content-Type", ""):
            links = re.findall(r'(?:<a [^>]*href|hx-get)="([/?][^"]*)"', page.text)
            waiting += [urljoin(page.wsgi_request.path, html.unescape(link)) for link in links]
    return reports


def _holds(read, stored):
    if isinstance(stored, dict):
        return all(key in read and _holds(read[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(read) == len(stored) and all(map(_holds, read, stored))
    return read == stored


def read_every_record():
    """Each fits its schema, and unless an upgrade changes it, keeps every stored value."""
    count = 0
    for model in apps.get_models():
        for column in (field for field in model._meta.local_fields if isinstance(field, RecordField)):
            for record, stored in model.objects.values_list(column.name, as_stored(column.name)):
                if not column.upgrades and column.name != "scope":  # a scope reads its older forms itself
                    assert _holds(column.to_json(record), stored), (column, stored)
                count += 1
    assert count > 20


def export_predicted_doses():
    """Each exports as it was stored, unscaled, and is offered for predicting again in place of being ranked."""
    client = logged_in()
    for each in DosePrediction.objects.exclude(dose=None).filter(setup__case__setup=F("setup")):
        page = client.get(each.setup.case.get_absolute_url()).text
        assert each.described in page and "Not ranked" in page and "Predict again" in page
        dataset = pydicom.dcmread(io.BytesIO(client.get(reverse("dose:export", args=[each.pk])).content))
        exported_gy = dataset.pixel_array * float(dataset.DoseGridScaling)
        assert np.allclose(exported_gy, read_volume(each.dose_id), atol=0.01)


def predict_again():
    """The stored cases are ranked once more, and the stored models still predict."""
    client = logged_in()
    for case in Case.objects.filter(setup__predictions__isnull=False).distinct():
        earlier = case.setup
        client.post(reverse("dose:renew", args=[case.pk]))
        run_jobs()
        assert "ranked at equal coverage" in client.get(case.get_absolute_url()).text
        patient = planning_case(earlier, earlier.isocentre_mm)
        dose_gy = predict(patient, [0, 120], bundle_of(earlier.version)).dose_gy
        assert 0.9 < np.median(dose_gy[patient.targets[0].mask]) / patient.targets[0].prescription_gy < 1.1


def walk():
    read_every_record()
    export_predicted_doses()
    assert "review:report" in open_everything()  # as it is before the upgrade's jobs have run
    run_jobs()
    for version in ModelVersion.objects.all():
        assert bundle_of(version).card.task == version.task
    for detail in FieldDetail.objects.exclude(model_input=None):
        FieldInput.from_bytes(bytes(detail.model_input))
