from functools import cached_property

import django_tables2 as tables
from django.template.loader import render_to_string

from apps.core.lists import BadgeColumn, NumberColumn
from apps.measurements.models import Measurement, PointDose
from apps.measurements.selectors import candidate_plans
from apps.plans.models import Plan


class MeasurementTable(tables.Table):
    measured_at = tables.DateTimeColumn(verbose_name="Measured", attrs={"td": {"class": "text-nowrap"}})
    patient_identifier = tables.Column("Patient ID")
    plan_name = tables.Column("Plan", empty_values=())
    field_name = tables.Column("Field", default="Whole plan")
    pass_rate = tables.Column("Passing (%)", linkify=True, attrs={"cell": {"class": "text-end"}})
    criteria_text = tables.Column("Criteria", orderable=False)
    device = tables.Column()
    verdict = BadgeColumn()

    class Meta:
        model = Measurement
        fields = ()
        empty_text = "No results. Import a sheet, compare portal images, or enter a result on a plan's page."

    def render_plan_name(self, record: Measurement) -> str:
        return record.plan.label if record.plan else f"{record.plan_name} (not linked)".strip()

    def value_plan_name(self, record: Measurement) -> str:
        return record.plan.label if record.plan else record.plan_name

    def render_pass_rate(self, record: Measurement) -> str:
        return record.rate_text.removesuffix("%")


class UnlinkedTable(MeasurementTable):
    suggestion = tables.Column("Link to", empty_values=(), orderable=False, exclude_from_export=True)

    class Meta(MeasurementTable.Meta):
        exclude = ("device",)
        empty_text = "Every result has its plan and field."

    @cached_property
    def candidates(self) -> dict[int, list[Plan]]:
        return candidate_plans(row.record for row in self.shown_rows)

    def render_suggestion(self, record: Measurement) -> str:
        plans = self.candidates[record.pk]
        # A tick is offered only where nothing in the result speaks against the patient's one plan.
        unopposed = len(plans) == 1 and not (
            record.plan_id or record.plan_uid or record.plan_name or record.comparison_id
        )
        context = {"row": record, "plans": plans, "only": plans[0] if unopposed else None}
        return render_to_string("measurements/suggestion.html", context, self.request)


class SheetTable(tables.Table):
    stored_at = tables.DateTimeColumn(verbose_name="Imported")
    name = tables.Column("File", linkify=True)
    results = tables.Column("Results", attrs={"cell": {"class": "text-end"}})
    uploaded_by = tables.Column("By", default="The command line")
    undone_at = tables.DateTimeColumn(verbose_name="Undone")
    undo_reason = tables.Column("Reason", orderable=False)

    class Meta:
        empty_text = "No sheet has been imported."


class ImageTable(tables.Table):
    received_at = tables.DateTimeColumn(verbose_name="Received", linkify=True)
    patient_identifier = tables.Column("Patient ID")
    kind = tables.Column(default="not stated")
    label = tables.Column()
    beam_number = tables.Column("Beam")
    taken_at = tables.DateTimeColumn(verbose_name="Taken")

    class Meta:
        empty_text = "Every portal image has been compared."


class PointDoseTable(tables.Table):
    measured_at = tables.DateTimeColumn(verbose_name="Measured", linkify=True)
    patient = tables.Column("Patient ID", "plan__patient__identifier")
    plan = tables.Column("Plan", "plan__label")
    field_name = tables.Column("Field", default="Whole plan", orderable=False)
    measured_gy = NumberColumn("Measured (Gy)", digits=3)
    expected_gy = NumberColumn("Expected (Gy)", digits=3)
    difference_percent = NumberColumn("Difference (%)", orderable=False)
    device = tables.Column("Chamber")
    verdict = BadgeColumn()

    class Meta:
        model = PointDose
        fields = ()
        empty_text = "No chamber doses. Enter one on a plan's page."

    def render_difference_percent(self, record: PointDose) -> str:
        return record.difference_text.removesuffix("%")
