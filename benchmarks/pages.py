"""Times the site's pages and API lists with a million simulated fields stored, then counts errors under load.

It builds a scratch installation, serves it on the loopback address as ``up`` does, and deletes it afterwards.
"""

import argparse
import http.client
import json
import random
import socket
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.scratch import use_installation
from qaplatform.console import progress_printer

TARGET_MS = 150
THINKING_S = (0.5, 3.0)  # between one user's requests
RUN_AT_MOST_S = 300
FILLED = "filled-by-the-pages-benchmark"


class Browser:
    def __init__(self, port: int, cookie: str) -> None:
        self.connection, self.cookie = http.client.HTTPConnection("127.0.0.1", port, timeout=60), cookie

    def get(self, path: str) -> tuple[str, float]:
        """The status or the error, and the milliseconds to the last byte."""
        started_s = time.perf_counter()
        try:
            self.connection.request("GET", path, headers={"Cookie": self.cookie})
            response = self.connection.getresponse()
            response.read()
            status = str(response.status)
        except (OSError, http.client.HTTPException) as error:
            status = type(error).__name__
        self.connection.close()
        return status, 1000 * (time.perf_counter() - started_s)


def addresses() -> dict[str, list[str]]:
    """The addresses to time, by page name. A page that is about one row has an address for each of many rows."""
    from django.urls import reverse
    from django.utils import timezone

    from apps.deliveries.models import Field
    from apps.dose.models import Case
    from apps.dose_checks.models import DeliveredDose, DoseCheck
    from apps.incidents.models import Incident
    from apps.incidents.selectors import open_incidents
    from apps.measurements.models import Measurement, PointDose
    from apps.plans.models import Plan, TreatmentRecord
    from apps.policy.models import Draft
    from apps.registry.models import ModelVersion
    from benchmarks.big_clinic import FRACTIONS
    from qaplatform.navigation import every_entry

    every = Plan.objects.select_related("patient").order_by("pk")
    plans = [every[index] for index in np.linspace(1, every.count() - 1, 20, dtype=int).tolist()]
    fields = Field.objects.values_list("pk", flat=True)[:2000:100]
    today = timezone.localdate()
    five_years, one_year = (f"since={today - timedelta(days=days)}" for days in (1826, 365))
    searches = {
        "a patient": [plan.patient_identifier for plan in plans],
        "a common word": ["prostate"],
        "nothing found": ["zzzz"],
    }

    def page(name: str, query: str = "", *args: Any) -> list[str]:
        return [f"{reverse(name, args=args)}?{query}"]

    found = {f"{entry.section}: {entry.label}": [entry.url] for entry in every_entry()}
    found["Plan page"] = [plan.get_absolute_url() for plan in plans]
    found["Field page"] = [reverse("review:field", args=[pk]) for pk in fields]
    found["Plan page, its beams"] = [reverse("review:beams", args=[plan.pk]) for plan in plans]
    found["Plan page, its apertures"] = [reverse("review:apertures", args=[plan.pk, 1]) for plan in plans]
    found["Plan page, plans like it"] = [reverse("review:why", args=[plan.pk]) for plan in plans]
    found["Patient page"] = [reverse("review:patient", args=[plan.patient_id]) for plan in plans]
    found["Dose check page"] = [one.get_absolute_url() for one in DoseCheck.objects.only("pk")[:2000:100]]
    newest = Plan.objects.filter(delivered_doses__number=FRACTIONS).order_by("-pk")[:20]
    recent = DeliveredDose.objects.filter(plan__in=newest, number=FRACTIONS).only("pk")
    found["Fraction's dose page"] = [one.get_absolute_url() for one in recent]
    found["Incident page"] = [one.get_absolute_url() for one in Incident.objects.all()[:200:10]]
    found["Incident page, open for a week"] = [one.get_absolute_url() for one in open_incidents()]
    for title, name in (("Field page, its explorer", "explorer"), ("Plan page, its maps", "maps")):
        found[title] = [reverse(f"review:{name}", args=[pk]) for pk in fields]
    found["First treatment"] = [reverse("policy:start", args=[plan.pk]) for plan in plans]
    for title, model in (
        ("Treatment record page", TreatmentRecord),
        ("Measurement page", Measurement),
        ("Chamber dose page", PointDose),
        ("Dose prediction's case page", Case),
        ("Model page", ModelVersion),
        ("Policy draft", Draft),
    ):
        found[title] = [one.get_absolute_url() for one in model.objects.order_by("-pk")[:20]]
    found["Change the policy"] = page("policy:edit")
    found["Machine page"] = page("machines:detail", "", 1)
    found["Manual"] = [reverse("manual:contents"), reverse("manual:page", args=["daily-use"])]
    found["Run page"] = page("intake:run", "", 1500)
    found["Sign clean plans"] = page("review:together")
    for title, name, parameter in (
        ("Plans", "review:list", "q"),
        ("Patients", "review:patients", "q"),
        ("Delivered fields", "deliveries:list", "q"),
        ("Measurements", "measurements:list", "search"),
        ("Files", "intake:arrivals", "name"),
        ("Audit trail", "audit:list", "q"),
    ):
        for kind, words in searches.items():
            found[f"{title}, search for {kind}"] = [page(name, f"{parameter}={word}")[0] for word in words]
        found[f"{title}, page 200"] = page(name, "page=200")
    for kind, words in searches.items():
        found[f"Search box, {kind}"] = [page("dashboard:search", f"find={word}")[0] for word in words]
    for title, name, query in (
        ("Plans, by patient", "review:list", "sort=patient"),
        ("Plans, of one cause", "review:list", "cause=cause:3"),
        ("Dose checks, page 200", "dose_checks:list", "page=200"),
        ("Treatment records, page 200", "policy:records", "page=200"),
        ("Treatment records, of a patient", "policy:records", f"patient={plans[5].patient_identifier}"),
        ("Treatment records, without a plan", "policy:records", "has_plan=false"),
        ("Dose checks, that failed", "dose_checks:list", "verdict=action"),
        ("Dose trends", "trends:dose", ""),
        (
            "Control chart, five years of delivered dose",
            "trends:control",
            f"{five_years}&metric=delivered_generic",
        ),
        ("Dose trends, five years", "trends:dose", five_years),
        ("Plans, of a machine", "review:list", "machine=3&status=100"),
        ("Delivered fields, faults of a machine", "deliveries:list", "machine=3&verdict=action"),
        ("Delivered fields, an unused technique", "deliveries:list", "technique=arc"),
        ("Delivered fields, four years ago", "deliveries:list", f"until={today - timedelta(days=1460)}"),
        ("Files, an unused kind", "intake:arrivals", "kind=scan"),
        ("Audit trail, a rare action", "audit:list", "action=limits"),
        ("Audit trail, four years ago", "audit:list", f"until={today - timedelta(days=1460)}"),
        ("Trends, one year", "trends:overview", one_year),
        ("Trends, five years", "trends:overview", five_years),
        ("Trends, five years by technique", "trends:overview", f"{five_years}&by=technique"),
        ("Trends, five years of a machine", "trends:overview", f"{five_years}&machine=3&energy=6X"),
        ("Control chart, five years measured", "trends:control", five_years),
        ("Control chart, five years predicted", "trends:control", f"{five_years}&metric=predicted&machine=3"),
        ("Control chart, five years of leaf error", "trends:control", f"{five_years}&metric=leaf_rms_mm"),
        ("Control chart, an unused technique", "trends:control", f"{five_years}&metric=mcs&technique=arc"),
    ):
        found[title] = page(name, query)
    found["Leaves"] = page("trends:leaves", "", 3)
    found["Leaves, five years"] = page("trends:leaves", f"{five_years}&leaf=1-29", 3)
    found["Month"] = page("trends:month", "", 3)
    for name in ("today", "worklist", "plans", "fields", "results", "runs", "files"):
        found[f"API {name}"] = [f"/api/{name}"]
    found["API fields, search for a patient"] = [f"/api/fields?q={word}" for word in searches["a patient"]]
    return found


def time_pages(
    browser: Browser, pages: dict[str, list[str]], repeats: int
) -> Iterator[tuple[str, dict[str, Any]]]:
    for name, paths in pages.items():
        browser.get(paths[0])  # the first use of a page compiles its templates
        statuses, times_ms = zip(*(browser.get(paths[n % len(paths)]) for n in range(repeats)), strict=True)
        median_ms, p95_ms = np.percentile(times_ms, [50, 95]).round().tolist()
        yield name, {"median_ms": median_ms, "p95_ms": p95_ms, "errors": sorted(set(statuses) - {"200"})}


def during_a_run(browsers: list[Browser], pages: dict[str, list[str]], logs: int) -> dict[str, Any]:
    """Each user opens pages at random, from the start of a nightly run until its trends are summarised."""
    from django.utils import timezone

    from apps.intake.models import Run
    from apps.intake.services import read_folders
    from apps.intake.services.watching import folder_at
    from apps.jobs.models import Job, Queue
    from apps.jobs.waiting import workers
    from apps.machines.models import Machine
    from benchmarks.big_clinic import log_files, template_plan
    from ml_engine.simulation.log_files import save

    over = threading.Event()

    def browse(number: int) -> list[tuple[str, float]]:
        rng, answers = random.Random(number), []
        while not over.wait(rng.uniform(*THINKING_S)):
            answers.append(browsers[number].get(rng.choice(rng.choice(list(pages.values())))))
        return answers

    with (
        tempfile.TemporaryDirectory() as folder,
        workers(*Queue.values),
        ThreadPoolExecutor(len(browsers)) as pool,
    ):
        plan, first = template_plan(), time.time_ns()
        for number in range(logs):
            save(Path(folder), log_files(plan, first + number, timezone.now() - timedelta(minutes=number)))
        users = [pool.submit(browse, number) for number in range(len(browsers))]
        started_s = time.monotonic()
        try:
            run = read_folders(
                Run.Trigger.MANUAL, [folder_at(Path(folder), Machine.objects.get(name="Linac 1"))]
            )
            while (
                Job.objects.filter(state__in=Job.UNFINISHED).exists()
                and time.monotonic() < started_s + RUN_AT_MOST_S
            ):
                time.sleep(0.5)
        finally:
            over.set()
        run_s = time.monotonic() - started_s
        statuses, times_ms = zip(*(answer for user in users for answer in user.result()), strict=True)
    run.refresh_from_db()
    return {
        "users": len(browsers),
        "requests": len(statuses),
        "errors": dict(Counter(status for status in statuses if status != "200")),
        "p95_ms": round(np.percentile(times_ms, 95)),
        "run": run.outcome,
        "run_s": round(run_s),
        "fields_scored": f"{run.counts.get('predicted', 0)}/{logs}",
        "failed_jobs": Job.objects.filter(state=Job.State.FAILED).count(),
    }


def _serve(stack: ExitStack) -> list[Browser]:
    from django.conf import settings
    from django.test import Client

    from apps.accounts.models import User
    from qaplatform.commands.up import _wait_for_site
    from qaplatform.launcher import processes

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    stack.enter_context(processes.Supervisor()).start("site", processes.site(port))
    browsers = []
    for user in User.objects.all():
        (client := Client()).force_login(user)
        browsers.append(Browser(port, f"{settings.SESSION_COOKIE_NAME}={client.session.session_key}"))
    _wait_for_site(port)
    return browsers


def measure(args: argparse.Namespace, folder: Path, stack: ExitStack) -> dict[str, Any]:
    use_installation(folder)
    from apps.deliveries.models import Field
    from benchmarks.big_clinic import fill
    from qaplatform.launcher import postgres
    from qaplatform.launcher.installation import migrate, opened

    if (folder / FILLED).exists():  # an upgrade would first back up all of it
        stack.enter_context(postgres.running())
        migrate()
    stack.enter_context(opened())
    started_s, progress = time.monotonic(), progress_printer()
    if not (folder / FILLED).exists():
        fill(args.fields, progress)
        (folder / FILLED).touch()
    figures: dict[str, Any] = {"fields": Field.objects.count(), "fill_s": round(time.monotonic() - started_s)}
    browsers, figures["pages"] = _serve(stack), {}
    pages = {name: paths for name, paths in addresses().items() if args.only.lower() in name.lower()}
    for name, timing in time_pages(browsers[0], pages, args.repeats):
        figures["pages"][name] = timing
        progress(len(figures["pages"]) / len(pages), "timing pages")
    figures["over_target"] = [
        name for name, timing in figures["pages"].items() if timing["p95_ms"] > TARGET_MS
    ]
    figures["with_errors"] = [name for name, timing in figures["pages"].items() if timing["errors"]]
    if args.logs:
        figures["during_a_run"] = during_a_run(browsers, pages, args.logs)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fields", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=20, help="requests for each page")
    parser.add_argument(
        "--logs", type=int, default=200, help="in the run that 20 users browse during; 0 for none"
    )
    parser.add_argument("--only", default="", help="pages with these words in their name")
    parser.add_argument("--keep", type=Path, help="a new folder to leave the installation in, or one so left")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    if args.keep and args.keep.exists() and not (args.keep / FILLED).exists():
        parser.error("--keep takes a new folder, or one that this benchmark filled")

    with ExitStack() as stack:
        folder = args.keep or Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="qaplatform-pages-"))
        )
        figures = measure(args, folder, stack)
    if args.json:
        print(json.dumps(figures))
        return
    print(f"{'':50} median   95th (ms)")
    for name, timing in figures.pop("pages").items():
        print(f"{name:50} {timing['median_ms']:6.0f} {timing['p95_ms']:6.0f}  {' '.join(timing['errors'])}")
    print("\n".join(f"{name}: {value}" for name, value in figures.items()))


if __name__ == "__main__":
    main()
