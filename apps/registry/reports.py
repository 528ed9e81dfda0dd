"""A model's validation as a PDF. Import this inside the view."""

from collections.abc import Sequence

from django.http import HttpResponse

from apps.audit.reports import finish
from apps.audit.selectors import signatures_of
from apps.core.access import Request
from apps.core.pdf import Report
from apps.registry import validation
from apps.registry.kinds import ModelKind, PatientLink, Table

LINE_CHARACTERS = 150


def _widths(header: Sequence[str], rows: list[list[object]]) -> list[float]:
    """Room for the longest word of each heading, and for the cells up to a share that the others can spare."""
    most = LINE_CHARACTERS // len(header)
    return [
        3 + max(*map(len, name.split()), *(min(len(str(cell)), most) for cell in cells), 0)
        for name, cells in zip(header, zip(*rows, strict=True), strict=False)
    ]


def write_table(report: Report, table: Table) -> None:
    rows = [[cell.anonymous if isinstance(cell, PatientLink) else cell for cell in row] for row in table.rows]
    report.heading(table.title)
    report.table(table.header, rows, _widths(table.header, rows))
    if table.note:
        report.text(table.note)


def validation_report(request: Request, kind: ModelKind) -> HttpResponse:
    version = kind.version
    report = Report(f"Validation of {kind.title}", str(version))
    report.text(version.card.intended_use)
    for _, text in validation.notices(kind):
        report.notice(text)
    status = f"{version.get_status_display()}. {validation.status_text(kind)}"
    report.facts([("Status", status), *validation.facts(kind), ("SHA-256", version.sha256)])
    kind.write(report)
    for table in [*kind.tables(), validation.history(kind)]:
        write_table(report, table)
    return finish(request, report, signatures_of(version), f"{version.task}-model-{version.sha256[:8]}")
