from django.db import transaction
from django.http import HttpResponse
from django.shortcuts import redirect

from apps.audit.services import save_and_record
from apps.core.access import Can, Request, requires
from apps.core.forms import form_page, posted
from apps.core.lists import list_page
from apps.dashboard.completeness import Completeness
from apps.dashboard.forms import FirstClinicForm, FirstFolderForm, FirstMachineForm
from apps.intake import selectors as intake
from apps.intake.models import Folder, Run
from apps.intake.services import run_now
from apps.machines.models import Clinic, Machine
from apps.machines.selectors import clinic
from apps.review import selectors as review
from apps.review.filtersets import ReviewFilter
from apps.review.tables import WorklistTable


@requires(Can.VIEW)
def today(request: Request) -> HttpResponse:
    can_set_up = Can.CONFIGURE in request.user.abilities
    if can_set_up and not Machine.objects.exists():
        return redirect("dashboard:first_start")
    completeness = Completeness()
    run = completeness.last_run
    return list_page(
        request,
        review.worklist(),
        WorklistTable,
        ReviewFilter,
        title="Today",
        template="dashboard/today.html",
        completeness=completeness,
        run_counts=run and (run.counts or intake.counts(run)),
        waiting=review.worklist_counts(),
        needs_set_up=can_set_up and not intake.watched().exists(),
    )


@requires(Can.CONFIGURE)
def first_start(request: Request) -> HttpResponse:
    """Time zone, first machine, log folder, first run. What is stored says which step is next."""

    def save_and_go_on(form: FirstClinicForm | FirstMachineForm) -> str:
        save_and_record(request.user, form.instance)
        return request.path

    @transaction.atomic
    def save_and_run(form: FirstFolderForm) -> Run:
        save_and_record(request.user, form.instance)
        return run_now(request.user)

    if not Clinic.objects.exists():
        clinic_form = FirstClinicForm(**posted(request), instance=clinic())
        return form_page(
            request, clinic_form, save_and_go_on, title="Set-up, step 1 of 3: the clinic", submit="Next"
        )
    if not (machine := Machine.objects.first()):
        title = "Set-up, step 2 of 3: the first machine"
        return form_page(
            request, FirstMachineForm(**posted(request)), save_and_go_on, title=title, submit="Next"
        )
    if intake.watched().exists():
        return redirect("dashboard:today")
    folder = Folder.objects.filter(machine=machine).first() or Folder(
        machine=machine
    )  # ingest may have made one
    folder.watched = True
    return form_page(
        request,
        FirstFolderForm(**posted(request), instance=folder),
        save_and_run,
        title=f"Set-up, step 3 of 3: where {machine} writes its logs",
        lead="The platform only reads this folder. It never moves, changes or deletes a file there.",
        submit="Save and run now",
    )
