import django_tables2 as tables

from apps.core.lists import WIDE_ONLY, BadgeColumn
from apps.machine_qa.models import Result

UNBROKEN = {"td": {"class": "text-nowrap"}}


class ResultTable(tables.Table):
    taken_at = tables.Column(attrs=UNBROKEN)
    machine = tables.Column(accessor="machine__name", verbose_name="Linac", attrs=UNBROKEN)
    name = tables.Column("Test", linkify=True, order_by=("kind", "energy"))
    status = BadgeColumn("Verdict", order_by="verdict")
    reading = tables.Column(visible=False)
    value = tables.Column(accessor="figure__value", verbose_name="Value", visible=False)
    limit = tables.Column(accessor="figure__limit", verbose_name="Limit", visible=False)
    unit = tables.Column(accessor="figure__unit", verbose_name="Unit", visible=False)
    summary = tables.Column("Result", orderable=False)
    source = tables.Column(attrs=WIDE_ONLY)
    is_signed = tables.Column()

    class Meta:
        empty_text = "No results."

    def render_taken_at(self, record: Result) -> str:
        return record.when

    def render_is_signed(self, value: bool) -> str:
        return "Yes" if value else "No"


class ImageTable(tables.Table):
    content = tables.Column(linkify=True)
    machine = tables.Column(accessor="machine__name", verbose_name="Linac", default="Not known")
    taken_at = tables.DateTimeColumn(default="Not known")
    state = BadgeColumn()
    problem = tables.Column("Why", orderable=False)
    received_at = tables.DateTimeColumn(attrs=WIDE_ONLY)

    class Meta:
        empty_text = "No images."
