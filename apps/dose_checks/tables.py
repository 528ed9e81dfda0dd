import django_tables2 as tables

from apps.core.lists import WIDE_ONLY, BadgeColumn, NumberColumn


class CheckTable(tables.Table):
    verdict = BadgeColumn(orderable=False)
    patient = tables.Column(accessor="plan__patient", verbose_name="Patient", orderable=False)
    plan = tables.Column(
        accessor="plan__label", linkify=lambda record: record.get_absolute_url(), orderable=False
    )
    machine = tables.Column(accessor="machine__name", verbose_name="Machine", orderable=False)
    technique = tables.Column(attrs=WIDE_ONLY, orderable=False)
    is_commissioned = tables.Column("Beam model", orderable=False)
    target_difference_percent = NumberColumn()
    gamma_pass_rate = NumberColumn()
    gamma_criteria = tables.Column(attrs=WIDE_ONLY, orderable=False)
    gap_sensitivity_percent = NumberColumn()
    at = tables.DateTimeColumn(attrs={"cell": {"class": "text-nowrap"}})

    class Meta:
        empty_text = (
            "No dose check yet. A plan is checked when its CT, structure set and planned dose are here."
        )

    def render_is_commissioned(self, value: bool) -> str:
        return "Commissioned" if value else "Not commissioned"
