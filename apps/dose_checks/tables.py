from functools import cached_property

import django_tables2 as tables

from apps.core.lists import WIDE_ONLY, NumberColumn
from apps.core.templatetags.ui import badge
from apps.dose_checks.models import CheckVerdict, DoseCheck
from apps.dose_checks.status import CheckStatus, statuses
from ml_engine.criteria import floored


class CheckTable(tables.Table):
    verdict = tables.Column(orderable=False)
    patient = tables.Column(accessor="plan__patient", verbose_name="Patient", orderable=False)
    plan = tables.Column(
        accessor="plan__label", linkify=lambda record: record.get_absolute_url(), orderable=False
    )
    machine = tables.Column(accessor="machine__name", verbose_name="Machine", orderable=False)
    technique = tables.Column(attrs=WIDE_ONLY, orderable=False)
    is_commissioned = tables.Column("Beam model", orderable=False)
    target_difference_percent = NumberColumn()
    gamma_pass_rate = NumberColumn()
    gamma_criteria = tables.Column(attrs={"cell": {"class": "text-nowrap qa-wide-only"}}, orderable=False)
    gap_sensitivity_percent = NumberColumn()
    at = tables.DateTimeColumn(attrs={"cell": {"class": "text-nowrap"}})

    class Meta:
        empty_text = (
            "No dose check yet. A plan is checked when its CT, structure set and planned dose are here."
        )

    @cached_property
    def _statuses(self) -> dict[int, CheckStatus]:
        return statuses([row.record.plan for row in self.shown_rows])

    def render_verdict(self, record: DoseCheck) -> str:
        """A pass shows as it stands today, since its beam model may have been suspended."""
        if record.verdict != CheckVerdict.PASSED:
            return badge(record.get_verdict_display(), record.tone)
        status = self._statuses[record.plan_id]
        return badge(status.state.label, status.tone)

    def render_gamma_pass_rate(self, value: float) -> str:
        return floored(value)

    def render_is_commissioned(self, value: bool) -> str:
        return "Commissioned" if value else "Not commissioned"
