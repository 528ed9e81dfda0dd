"""Runs, scopes and models as release 0.1.0 stored them."""

import pytest
from django.conf import settings
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from apps.jobs.handlers import HANDLERS
from apps.jobs.models import Job
from apps.registry.models import ModelStatus, ModelVersion, Run
from apps.registry.scopes import Scope, Use
from apps.registry.selectors import Signatures
from apps.registry.training import checkpoints_of
from qaplatform.launcher.installation import as_owner
from tests.support import owner_connection

RELEASED = [("predictions", "0002_training_run"), ("dose", "0001_initial"), ("scans", "0001_initial")]


@pytest.fixture
def released(django_db_setup, django_db_blocker):
    """Makes rows in a database of its own, which has these apps' tables as they were released."""
    with owner_connection() as owner, django_db_blocker.unblock(), as_owner():
        owner.execute("CREATE DATABASE released")
        name, connection.settings_dict["NAME"] = connection.settings_dict["NAME"], "released"
        try:
            executor = MigrationExecutor(connection)
            executor.migrate(RELEASED)
            apps = executor.loader.project_state(RELEASED).apps
            yield lambda model, /, **values: apps.get_model(model).objects.create(**values)
        finally:
            connection.close()
            connection.settings_dict["NAME"] = name
            owner.execute("DROP DATABASE released")


def test_runs_scopes_and_doubts_come_through_whole(released):
    add = released
    user = add("accounts.User", username="physicist", roles=["physicist"])

    def model(task, scope, *statuses):
        facts = {"task": task, "name": "-".join(statuses), "simulated": False}
        facts |= {"files": {}, "card": facts | {"intended_use": ""}}
        sha256 = f"{task} {statuses}"
        version = add("registry.ModelVersion", **facts, sha256=sha256, scope=scope, status=statuses[-1])
        for status in statuses:
            change = {"version": version, "status": status, "reason": "Why", "scope": scope}
            if status == "commissioned":
                entry = add("audit.Entry", actor="physicist", action="model.commissioned")
                change["signature"] = add("audit.Signature", entry=entry, user=user, signed_at=entry.at)
            add("registry.Transition", **change)
        return version

    plans = {"machines": ["7"], "techniques": ["vmat"], "energies": ["6X"]}
    older = model("gpr", plans | {"machines": ["7", "8"]}, "commissioned", "suspended", "commissioned")
    newer = model("gpr", plans, "commissioned", "suspended", "shadow")
    chamber = model("deconvolution", {"machines": [7]}, "commissioned", "suspended", "retired")
    dose = model("dose", {"sites": "Prostate, IMRT", "comparisons": [4]}, "commissioned")

    def job(kind, arguments, **facts):
        return add("jobs.Job", kind=kind, arguments=arguments, requested_by=user, **facts)

    asked = {"device": "EPID", "criteria": "3%/3mm", "limit_percent": 90, "sensitivity_percent": 98}
    asked |= {"recipe": "paper", "use_mu": True}
    began = job("predictions.train", {"run_id": 5})
    old = add("predictions.TrainingRun", id=5, job=began, version=newer, curves=[[[2, 1]]], **asked)
    stored = add("files.StoredFile", sha256="0" * 64, size_bytes=1, stored_bytes=1)
    case = add("dose.Case", label="Case", archive=stored)
    setup = add("dose.Setup", case=case, choices=[], goals=[], isocentre_mm=[0, 0, 0], version=dose)
    comparison = add(
        "dose.Comparison",
        prediction=add("dose.Prediction", setup=setup, gantry_deg=[0], isocentre_mm=[0, 0, 0]),
        reference=add("dose.Reference", case=case, original=stored),
    )
    tuning = {"name": "Ours", "steps": 30, "simulated": True}
    unfinished = add("dose.Training", base=dose, job=job("dose.fine_tune", {"training": 1}), **tuning)
    unfinished.examples.add(comparison)
    job("scans.train", {"detector": "IBA CC13", "pairs": [[1, 2]]}, result={"model": chamber.pk})
    for folder in ("passing-rates/5", f"dose-training-{unfinished.pk}"):
        (settings.DATA_DIR / "work" / folder).mkdir(parents=True)
        (settings.DATA_DIR / "work" / folder / "checkpoint").write_text(folder)

    executor = MigrationExecutor(connection)
    ours = ("registry", "predictions", "dose", "jobs")
    executor.migrate([node for node in executor.loader.graph.leaf_nodes() if node[0] in ours])

    rates, tuned, paired = runs = list(Run.objects.order_by("pk"))
    assert [(run.pk, run.version_id) for run in runs] == [(5, newer.pk), (6, None), (7, chamber.pk)]
    assert (rates.options.model_dump(), rates.curves, rates.created_at) == (asked, [[[2, 1]]], old.created_at)
    assert tuned.options.model_dump() == tuning | {"base": dose.pk, "examples": [comparison.pk]}
    assert (paired.options.pairs, paired.requested_by_id) == ([(1, 2)], user.pk)
    assert [Job.objects.get(pk=run.job_id).arguments for run in runs] == [{"run_id": pk} for pk in (5, 6, 7)]
    assert [(checkpoints_of(pk) / "checkpoint").read_text() for pk in (5, 6)] == [
        "passing-rates/5",
        "dose-training-1",
    ]

    assert [(one.scope, one.status, bool(one.doubt)) for one in ModelVersion.objects.order_by("pk")] == [
        (Scope(machines=[7, 8], techniques=["vmat"], energies=["6X"]), ModelStatus.COMMISSIONED, False),
        (Scope(machines=[7], techniques=["vmat"], energies=["6X"]), ModelStatus.SUSPENDED, True),
        (Scope(machines=[7]), ModelStatus.RETIRED, True),
        (Scope(sites=["Prostate, IMRT"]), ModelStatus.COMMISSIONED, False),
    ]
    assert Job.objects.get(kind="review.refresh_open").kind in HANDLERS
    signatures = Signatures(ModelVersion.objects.filter(task="gpr"))
    assert [[one.pk for one in signatures.in_force(Use(pk, "vmat", "6X"))] for pk in (7, 8)] == [
        [],
        [older.pk],
    ]
    with connection.cursor() as cursor:  # what was signed is not rewritten
        cursor.execute(
            "SELECT scope ->> 'comparisons' FROM registry_transition WHERE version_id = %s", [dose.pk]
        )
        assert cursor.fetchall() == [("[4]",)]
