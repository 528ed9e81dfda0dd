from django.contrib import messages
from django.db import transaction
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.html import format_html

from apps.audit.services import record
from apps.core.access import Can, Request, requires
from apps.core.forms import form_page, posted
from apps.core.lists import list_page, unpaged
from apps.dashboard.completeness import Completeness
from apps.dashboard.forms import FirstClinicForm, FirstFolderForm, FirstMachineForm
from apps.dashboard.last_night import LastNight
from apps.dashboard.problems import problems
from apps.dashboard.search import MAX_SHOWN, Search
from apps.intake import selectors as intake
from apps.intake.models import Folder, Run
from apps.intake.services import run_now
from apps.intake.services.watching import save_folder
from apps.machines.models import Clinic, Machine
from apps.machines.selectors import clinic
from apps.machines.services import save_clinic, save_machine
from apps.policy.selectors import in_force
from apps.review import selectors as review
from apps.review.filtersets import ReviewFilter
from apps.review.tables import PatientTable, PlanTable, TodayTable


@requires(Can.VIEW)
def today(request: Request) -> HttpResponse:
    can_set_up = Can.CONFIGURE in request.user.abilities
    if can_set_up and not Machine.objects.exists():
        return redirect("dashboard:first_start")
    completeness, causes = Completeness(), problems()
    return list_page(
        request,
        review.worklist() if request.GET.keys() & ReviewFilter.base_filters else review.own_rows(),
        TodayTable,
        ReviewFilter,
        title="Today",
        template="dashboard/today.html",
        completeness=completeness,
        night=LastNight(completeness, causes),
        causes=causes,
        waiting=review.worklist_counts(),
        needs_set_up=can_set_up and not intake.watched().exists(),
    )


@requires(Can.VIEW)
def search(request: Request) -> HttpResponse:
    found = Search(request.GET.get("find", ""), request.user)
    lists = [
        {
            "title": title,
            "route": route,
            "table": unpaged(table(rows[:MAX_SHOWN])),
            "has_more": len(rows) > MAX_SHOWN,
        }
        for title, route, table, rows in (
            ("Patients", "review:patients", PatientTable, found.patients),
            ("Plans", "review:list", PlanTable, found.reviews),
        )
    ]
    if count := len(found.patients[:MAX_SHOWN]) + len(found.reviews[:MAX_SHOWN]):
        record(request.user, "data.listed", f"Read {count} row(s) of a search for {found.text}")
    context = {
        "title": "Search",
        "sought": found.text,
        "lists": lists,
        "machines": found.machines,
        "places": found.places,
        "is_any_found": count or found.machines or found.places,
    }
    return render(request, "dashboard/search.html", context)


@requires(Can.CONFIGURE)
def first_start(request: Request) -> HttpResponse:
    """Time zone, first machine, log folder, first run. What is stored says which step is next."""

    def save_the_clinic(form: FirstClinicForm) -> str:
        save_clinic(request.user, form.instance)
        return request.path

    def save_the_machine(form: FirstMachineForm) -> str:
        save_machine(request.user, form.instance)
        return request.path

    @transaction.atomic
    def save_and_run(form: FirstFolderForm) -> Run:
        save_folder(request.user, form.instance)
        if not in_force():
            policy = reverse("policy:current")
            said = 'Next, a physicist should <a href="{}">read and sign the policy</a> that says what each plan needs.'
            messages.info(request, format_html(said, policy))
        return run_now(request.user)

    if not Clinic.objects.exists():
        clinic_form = FirstClinicForm(**posted(request), instance=clinic())
        return form_page(
            request, clinic_form, save_the_clinic, title="Set-up, step 1 of 3: the clinic", submit="Next"
        )
    if not (machine := Machine.objects.first()):
        title = "Set-up, step 2 of 3: the first machine"
        return form_page(
            request, FirstMachineForm(**posted(request)), save_the_machine, title=title, submit="Next"
        )
    if intake.watched().exists():
        return redirect("dashboard:today")
    # `ingest` may have read one already, which is then suggested, and watched if its path is kept.
    known = intake.folders_in_use().filter(machine=machine)
    folder = known.filter(path=request.POST.get("path")).first() or Folder(machine=machine)
    folder.watched = True
    suggested = {"path": known.values_list("path", flat=True).first}
    return form_page(
        request,
        FirstFolderForm(**posted(request), instance=folder, initial=suggested),
        save_and_run,
        title=f"Set-up, step 3 of 3: where {machine} writes its logs",
        lead="The platform only reads this folder. It never moves, changes or deletes a file there.",
        submit="Save and run now",
    )
