"""The signatures and provenance that end every PDF report."""

from collections.abc import Iterable

from django.http import HttpResponse
from django.utils import timezone

from apps.audit import chain
from apps.audit.models import Signature
from apps.core.access import Request
from apps.core.exports import download
from apps.core.pdf import Report, when


def ended(report: Report, clinic: str, maker: object) -> bytes:
    """The PDF, ended with who made it and the chain's head."""
    report.heading("Provenance")
    report.facts([("Made", f"{when(timezone.now())} by {maker}"), ("Audit chain's head", chain.head())])
    return report.render(clinic)


def finish(request: Request, report: Report, signatures: Iterable[Signature], stem: str) -> HttpResponse:
    """Add the signatures and the provenance, and send the file."""
    report.heading("Signatures")
    report.table(
        ["Signed by", "Time", "Meaning", "Reason", "Evidence (SHA-256)"],
        [[s.name, when(s.signed_at), s.meaning, s.entry.reason, s.evidence_sha256[:16]] for s in signatures],
        [3, 3, 3, 5, 3],
    )
    clinic = str(request.clinic)  # type: ignore[attr-defined]  # from ClinicTimeMiddleware
    return download(ended(report, clinic, request.user), f"{stem}.pdf", "application/pdf")
