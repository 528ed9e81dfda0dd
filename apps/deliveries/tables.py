import django_tables2 as tables

from apps.core.lists import WIDE_ONLY, BadgeColumn, NumberColumn
from apps.deliveries.models import Field


class _WhoseField(tables.Table):
    delivered_at = tables.DateTimeColumn(linkify=True, orderable=True, attrs={"td": {"class": "text-nowrap"}})
    patient = tables.Column(accessor="plan__patient__identifier", verbose_name="Patient")
    plan = tables.Column(accessor="plan__label", linkify=lambda record: record.plan.get_absolute_url())
    name = tables.Column()
    machine = tables.Column(accessor="machine__name", verbose_name="Machine")


class FieldTable(_WhoseField):
    technique = tables.Column(attrs=WIDE_ONLY)
    energy = tables.Column(visible=False)
    delivered_mu = NumberColumn(verbose_name="MU")
    mu_error_percent = NumberColumn(visible=False, verbose_name="MU error (%)")
    leaf_rms_mm = NumberColumn(digits=3)
    leaf_p95_mm = NumberColumn(visible=False)
    holds = NumberColumn(visible=False)
    mcs = NumberColumn(visible=False, verbose_name="MCS")
    log_gamma = NumberColumn()
    verdict = BadgeColumn()
    reason = tables.Column(visible=False)

    class Meta:
        orderable = False  # only time has an index, and there can be millions
        empty_text = "No delivered fields."

    def render_log_gamma(self, value: float, record: Field) -> str:
        """A part's is against the whole beam, so it would be low however well the part was given."""
        return f"{value:.1f}" if record.whole else "Part of a beam"


class DoubtfulTable(_WhoseField):
    evidence = tables.Column(accessor="detail__link_evidence", verbose_name="Why it is in doubt")
    settle = tables.Column(
        "Action", accessor="pk", linkify=("deliveries:settle", [tables.A("pk")]), exclude_from_export=True
    )

    class Meta:
        orderable = False
        empty_text = "No link is in doubt."

    def render_settle(self) -> str:
        return "Settle"
