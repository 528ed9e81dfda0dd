"""A model's validation as a PDF. Import this inside the view."""

from django.http import HttpResponse

from apps.audit.reports import finish
from apps.audit.selectors import signatures_of
from apps.core.access import Request
from apps.core.pdf import Report
from apps.registry import validation
from apps.registry.kinds import Link, ModelKind, Table


def _widths(header: list[str], rows: list[list[object]]) -> list[float]:
    """Room for each column's longest word, and more for a column of prose."""
    columns = [[str(cell) for cell in column] for column in zip(header, *rows, strict=True)]
    return [
        2
        + max(min(max(map(len, cells[1:]), default=0), 40), *(len(word) for word in f"{cells[0]} -".split()))
        for cells in columns
    ]


def _write(report: Report, table: Table) -> None:
    rows = [[cell.anonymous if isinstance(cell, Link) else cell for cell in row] for row in table.rows]
    report.heading(table.title)
    report.table(table.header, rows, _widths(list(table.header), rows))
    if table.note:
        report.text(table.note)


def validation_report(request: Request, kind: ModelKind) -> HttpResponse:
    version = kind.version
    report = Report(f"Validation of {kind.title}", str(version))
    report.text(version.card["intended_use"])
    for _, text in validation.notices(kind):
        report.notice(text)
    status = f"{version.get_status_display()}. {validation.status_text(kind)}"
    report.facts([("Status", status), *validation.facts(kind), ("SHA-256", version.sha256)])
    kind.write(report)
    for table in [*kind.tables(), validation.history(kind)]:
        _write(report, table)
    return finish(request, report, signatures_of(version), f"{version.task}-model-{version.sha256[:8]}")
