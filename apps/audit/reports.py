"""The signatures and provenance that end every PDF report."""

from collections.abc import Iterable

from django.http import HttpResponse
from django.utils import timezone

from apps.audit import chain
from apps.audit.models import Signature
from apps.core.access import Request
from apps.core.exports import download
from apps.core.pdf import Report, when


def finish(request: Request, report: Report, signatures: Iterable[Signature], stem: str) -> HttpResponse:
    """Add the clinic's name, the signatures and the chain's head, and send the file."""
    report.heading("Signatures")
    report.table(
        ["Signed by", "Time", "Meaning", "Reason", "Evidence (SHA-256)"],
        [[s.name, when(s.signed_at), s.meaning, s.entry.reason, s.evidence_sha256[:16]] for s in signatures],
        [3, 3, 3, 5, 3],
    )
    report.heading("Provenance")
    report.facts(
        [("Made", f"{when(timezone.now())} by {request.user}"), ("Audit chain's head", chain.head())]
    )
    return download(report.render(str(request.clinic)), f"{stem}.pdf", "application/pdf")
