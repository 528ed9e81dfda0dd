from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from apps.audit.services import record_opened
from apps.core.access import Can, Request, requires
from apps.core.exports import download, spreadsheet
from apps.core.forms import form_page, posted, showing_errors
from apps.core.lists import list_page
from apps.core.stamps import refuse_if_changed
from apps.dose.selectors import cases_of_plan
from apps.files.services import read
from apps.plans.models import Plan
from apps.review import layout, selectors, services
from apps.review.evidence import Evidence
from apps.review.filtersets import ReviewFilter
from apps.review.forms import DecisionForm, NoteForm, TogetherForm
from apps.review.models import Kind
from apps.review.standing import Standing, standings
from apps.review.tables import PlanTable
from ml_engine.errors import InputError

MAX_TOGETHER = 25
MAX_POINTS_SHOWN = 100
MAX_FRACTIONS_SHOWN = 200


def opened_plan(request: Request, pk: int) -> Plan:
    plan = get_object_or_404(Plan.objects.select_related("patient", "machine"), pk=pk)
    record_opened(request, plan, plan.patient_identifier)
    return plan


def _plan_context(request: Request, standing: Standing) -> dict[str, Any]:
    evidence, plan = standing.evidence, standing.evidence.plan
    names, fractions = layout.fraction_grid(evidence)
    points = layout.grouped_points(standing)
    is_spent = services.is_spent(standing)
    namesakes = Plan.objects.filter(uid=plan.uid).exclude(pk=plan.pk).exclude(original=None)
    return {
        "plan": plan,
        "standing": standing,
        "evidence": evidence,
        "triage": evidence.triage,
        "points": points[:MAX_POINTS_SHOWN],
        "points_left_out": max(len(points) - MAX_POINTS_SHOWN, 0),
        "field_names": names,
        "fractions": fractions[:MAX_FRACTIONS_SHOWN],
        "fraction_count": len(fractions),
        "results": layout.results(evidence),
        "history": layout.history(evidence),
        "successors": Plan.objects.filter(moves_in__stand_in=plan).distinct() if is_spent else [],
        "is_spent": is_spent,
        "is_emptied": is_spent and plan.is_stand_in,
        "worst_field": layout.worst_field(evidence),
        "other_versions": namesakes if plan.uid else [],
        "dose_case": cases_of_plan(plan).first() if plan.uid else None,
        "headline": layout.headline(standing, points),
        "next_link": layout.next_link(standing),
        "prescription": layout.prescription(evidence),
        "note_form": NoteForm(initial={"assignee": standing.assignee}),
        "why_not_accept": standing.refusal(request.user, Kind.ACCEPT_WITH_REASON)
        if standing.open_order
        else "",
    }


@requires(Can.VIEW)
def plan_list(request: Request) -> HttpResponse:
    rows = selectors.reviews().order_by("-plan_id")
    return list_page(request, rows, PlanTable, ReviewFilter, title="Plans", template="review/list.html")


@requires(Can.VIEW)
def plan_page(request: Request, pk: int) -> HttpResponse:
    standing = Standing(Evidence(opened_plan(request, pk)))
    context = {"title": "Plan", "form": DecisionForm(request, standing), **_plan_context(request, standing)}
    return render(request, "review/plan.html", context)


@requires(Can.PHYSICS)
@require_POST
def decide(request: Request, pk: int) -> HttpResponse:
    plan = get_object_or_404(Plan, pk=pk)
    standing = Standing(Evidence(plan))

    def save(form: DecisionForm) -> Plan:
        data = form.cleaned_data
        step = services.decide(request.user, plan, data["kind"], data["reason"], seen=data["evidence"])
        second = " A second physicist must now sign." if step.needs_second else ""
        messages.success(request, f"Signed: {step.get_kind_display().lower()}.{second}")
        return plan

    form = DecisionForm(request, standing)
    return form_page(
        request, form, save, title="Plan", template="review/plan.html", **_plan_context(request, standing)
    )


@requires(Can.PHYSICS)
@require_POST
def note(request: Request, pk: int) -> HttpResponse:
    plan, form = get_object_or_404(Plan, pk=pk), NoteForm(**posted(request))
    with showing_errors(request):
        if not form.is_valid():
            raise InputError(" ".join(str(errors[0]) for errors in form.errors.values()))
        if form.cleaned_data["kind"] == Kind.ASSIGN:
            assignee = Evidence(plan).last_step(Kind.ASSIGN)
            refuse_if_changed(request, assignee and assignee.assignee_id)
        services.note(request.user, plan, **form.cleaned_data)
    return redirect(plan)


@requires(Can.PHYSICS)
def sign_together(request: Request) -> HttpResponse:
    def save(form: TogetherForm) -> str:
        services.accept_together(request.user, form.cleaned_data["plans"])
        messages.success(request, f"Accepted and signed: {len(form.cleaned_data['plans'])}.")
        return "/"

    listed = standings([one.plan for one in selectors.worklist().filter(is_clean=True)[:MAX_TOGETHER]])
    clean = [standing for standing in listed if standing.is_clean]
    return form_page(
        request,
        TogetherForm(request),
        save,
        title="Sign clean plans",
        template="review/together.html",
        clean=clean,
    )


@requires(Can.VIEW)
def fractions_export(request: Request, pk: int) -> HttpResponse:
    names, fractions = layout.fraction_grid(Evidence(opened_plan(request, pk)))
    rows = [[one.started_at, *(cell and cell.text for cell in cells), one.note] for one, cells in fractions]
    return spreadsheet(
        [["Fraction", *names, "Note"], *rows], f"plan-{pk}-fractions", request.GET.get("export", "csv")
    )


@requires(Can.VIEW)
def plan_original(request: Request, pk: int) -> HttpResponse:
    get_object_or_404(Plan.objects.exclude(original=None), pk=pk)
    return download(read(str(opened_plan(request, pk).original_id)), f"plan-{pk}.dcm", "application/dicom")


@requires(Can.VIEW)
def plan_report(request: Request, pk: int) -> HttpResponse:
    from apps.review.reports import plan_pdf

    return plan_pdf(request, Standing(Evidence(opened_plan(request, pk))))
