from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from apps.audit.services import record_opened
from apps.core.access import Can, Request, requires
from apps.core.forms import form_page, posted, showing_errors
from apps.core.lists import list_page
from apps.imaging.models import Patient
from apps.plans import treatment_records
from apps.plans.models import Plan, TreatmentRecord
from apps.policy import selectors, services
from apps.policy.filtersets import RecordFilter
from apps.policy.forms import FirstTreatmentForm, PolicyForms, SignPolicyForm
from apps.policy.models import Draft, Effect, Policy
from apps.policy.rules import OFFERED
from apps.policy.tables import RecordTable
from ml_engine.errors import InputError

DELIVERIES_SHOWN = 10


@requires(Can.VIEW)
def policy_page(request: Request, number: int | None = None) -> HttpResponse:
    history = list(selectors.history().reverse())
    policy = (
        next(iter(history), None) if number is None else get_object_or_404(selectors.history(), number=number)
    )
    context = {
        "title": str(policy).capitalize() if policy else "Policy",
        "policy": policy,
        "rules": policy.rules if policy else OFFERED,
        "history": history,
    }
    return render(request, "policy/policy.html", context)


@requires(Can.PHYSICS)
@require_POST
def offer(request: Request) -> HttpResponse:
    with showing_errors(request):
        return redirect(services.propose(request.user, OFFERED, follows=0))
    return redirect("policy:current")


@requires(Can.PHYSICS)
def edit(request: Request) -> HttpResponse:
    """It opens with the draft that the address names, or else the policy in force, or else the offered one."""
    current, asked = selectors.in_force(), request.GET.get("draft", "")
    rules, follows = (current.rules, current.number) if current else (OFFERED, 0)
    if asked.isdecimal() and len(asked) < 18 and (draft := Draft.objects.filter(pk=int(asked)).first()):
        rules, follows = draft.rules, draft.follows
    forms, refusal = PolicyForms(rules, follows, **posted(request)), ""
    if request.method == "POST" and forms.is_valid():
        try:
            follows = forms.settings.cleaned_data["follows"]
            return redirect(services.propose(request.user, forms.rules, follows=follows))
        except InputError as error:
            refusal = str(error)
    return render(
        request, "policy/edit.html", {"title": "Change the policy", "forms": forms, "refusal": refusal}
    )


def _effect_context(effect: Effect) -> dict[str, Any]:
    plans = Plan.objects.select_related("patient").in_bulk(
        pk for one in effect.changes for pk in one.plan_ids
    )
    return {
        "changes": [(one, [plans[pk] for pk in one.plan_ids]) for one in effect.changes],
        "test_patients": Patient.objects.filter(pk__in=effect.test_patient_ids).order_by("key"),
    }


@requires(Can.PHYSICS)
def draft_page(request: Request, pk: int) -> HttpResponse:
    draft = get_object_or_404(Draft.objects.select_related("job"), pk=pk)

    def save(form: SignPolicyForm) -> Policy:
        data = form.cleaned_data
        policy = services.sign_draft(request.user, draft, data["reason"], seen=data["evidence"])
        messages.success(request, f"Signed: {policy} is in force. The worklist follows in a moment.")
        return policy

    before = Policy.objects.filter(number=draft.follows).first()
    old, new = before.rules.lines if before else [], draft.rules.lines
    return form_page(
        request,
        SignPolicyForm(request, services.fingerprint(draft)),
        save,
        title=str(draft).capitalize(),
        submit="Sign and put in force",
        template="policy/draft.html",
        draft=draft,
        rules=draft.rules,
        refusal=services.refusal(draft),
        dropped=[line for line in old if line not in new],
        added=[line for line in new if before and line not in old],
        **(_effect_context(draft.effect) if draft.effect else {}),
    )


@requires(Can.PHYSICS)
def first_treatment(request: Request, pk: int) -> HttpResponse:
    plan = get_object_or_404(Plan.objects.select_related("patient"), pk=pk)
    record_opened(request, plan, plan.patient_identifier)
    said, delivered = list(selectors.first_treatments(plan).reverse()), selectors.delivery_times(plan)

    def save(form: FirstTreatmentForm) -> Plan:
        services.set_first_treatment(request.user, plan, **form.cleaned_data)
        return plan

    return form_page(
        request,
        FirstTreatmentForm(**posted(request), initial={"day": said[0].day if said else None}),
        save,
        title="First treatment",
        template="policy/first_treatment.html",
        stamp=[delivered, len(said)],  # a delivery that the person has not seen is never set aside
        plan=plan,
        said=said,
        delivered=delivered[:DELIVERIES_SHOWN],
        more_deliveries=len(delivered[DELIVERIES_SHOWN:]),
    )


@requires(Can.VIEW)
def record_list(request: Request) -> HttpResponse:
    rows = treatment_records.with_has_plan().select_related("patient").order_by("-pk")
    lead = "What the record-and-verify system says was given. Each record counts on the plan that it names."
    return list_page(request, rows, RecordTable, RecordFilter, title="Treatment records", lead=lead)


@requires(Can.VIEW)
def record_page(request: Request, pk: int) -> HttpResponse:
    row = get_object_or_404(TreatmentRecord.objects.select_related("patient"), pk=pk)
    record_opened(request, row, row.patient.identifier if row.patient else "")
    context = {"title": "Treatment record", "row": row, "plans": treatment_records.plans_of(row)}
    return render(request, "policy/record.html", context)
