"""The list of patients, and a patient's page."""

from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render

from apps.audit.services import record_opened
from apps.core.access import Can, Request, requires
from apps.core.lists import export_if_asked, list_page, page_of, unpaged
from apps.deliveries import selectors as deliveries
from apps.deliveries.tables import FieldTable
from apps.dose.selectors import cases
from apps.imaging.models import Patient
from apps.measurements import selectors as measurements
from apps.review import patients, selectors
from apps.review.patients import PatientFilter
from apps.review.tables import OwnPlanTable, PatientTable

MAX_ROWS_SHOWN = 200


@requires(Can.VIEW)
def patient_list(request: Request) -> HttpResponse:
    rows = patients.listed().order_by("-id")
    return list_page(request, rows, PatientTable, PatientFilter, title="Patients")


@requires(Can.VIEW)
def patient_page(request: Request, pk: int) -> HttpResponse:
    patient = get_object_or_404(Patient, pk=pk)
    record_opened(request, patient, patient.identifier)
    plan_ids = list(patient.plans.values_list("pk", flat=True))
    fields = FieldTable(deliveries.for_lists().filter(plan__in=plan_ids), exclude=["patient"])
    if export := export_if_asked(request, fields, "Delivered fields"):
        return export
    reviews = selectors.reviews().filter(plan__in=plan_ids).order_by("status", "-plan_id")
    results = measurements.current_results(plan_ids).select_related("plan").reverse()
    context = {
        "title": "Patient",
        "patient": patient,
        "plans": unpaged(OwnPlanTable(reviews)),
        "other_plans": patients.plans_without_a_review(patient),
        "results": [*measurements.unlinked_of_patients([patient.key]), *results[:MAX_ROWS_SHOWN]],
        "cases": cases().filter(structure_set__patient=patient),
        "fields": page_of(request, fields),
    }
    return render(request, "review/patient.html", context)
