from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse

from apps.core.access import Can, Request, requires
from apps.core.forms import form_page
from apps.core.lists import unpaged
from apps.machine_qa import selectors
from apps.machine_qa.forms import ScheduleForm, SignForm
from apps.machine_qa.models import Verdict
from apps.machine_qa.overview import linacs
from apps.machine_qa.services import results, schedules
from apps.machine_qa.tables import ResultTable
from apps.machines.models import Machine

MOST_SIGNED_AT_ONCE = 200


@requires(Can.VIEW)
def overview(request: Request) -> HttpResponse:
    context = {
        "title": "Machine tests",
        "linacs": linacs(),
        "unsettled": selectors.unsettled_images().count(),
    }
    return render(request, "machine_qa/overview.html", context)


@requires(Can.PHYSICS)
def schedule(request: Request, pk: int) -> HttpResponse:
    machine = get_object_or_404(Machine, pk=pk)

    def save(form: ScheduleForm) -> str:
        data = form.cleaned_data
        schedules.set_schedule(
            request.user,
            machine,
            form.items,
            data["reason"],
            seen=data["evidence"],
            applies_from=data["applies_from"],
        )
        return selectors.page_of(machine)

    return form_page(
        request,
        ScheduleForm(request, machine),
        save,
        title=f"Schedule, baselines and limits of {machine}",
        submit="Sign the schedule",
        template="machine_qa/schedule.html",
        history=selectors.schedule_changes(selectors.schedules_of(machine))[::-1],
    )


@requires(Can.PHYSICS)
def sign_passes(request: Request, pk: int) -> HttpResponse:
    machine = get_object_or_404(Machine, pk=pk)
    passes = selectors.for_lists(selectors.unsigned().filter(machine=machine, verdict=Verdict.PASSED))
    if not (shown := list(passes[:MOST_SIGNED_AT_ONCE])):
        messages.info(request, f"No passed test of {machine} is waiting for a signature.")
        return redirect(reverse("machine_qa:overview"))

    def save(form: SignForm) -> str:
        results.sign_results(
            request.user, shown, form.cleaned_data["text"], seen=form.cleaned_data["evidence"]
        )
        return selectors.page_of(machine)

    return form_page(
        request,
        SignForm(request, selectors.fingerprint(shown)),
        save,
        title=f"Sign the passed tests of {machine}",
        lead=f"Your signature covers the results below, which are the latest {MOST_SIGNED_AT_ONCE} at most. "
        "One that failed or has no verdict is signed on its own page.",
        submit=f"Sign {len(shown)} result{'s' * (len(shown) > 1)}",
        template="machine_qa/with_results.html",
        table=unpaged(ResultTable(shown, exclude=["is_signed"])),
    )
