"""Checks the hash chain, here rather than with the database's own function, which its owner could replace."""

import hashlib
from dataclasses import dataclass

from django.db import connection, transaction

from apps.audit.models import Entry, Link, Signature

# What is hashed. A stored format: it must stay as the sealing trigger of the first migrations has it.
SEALED_ROWS = """
SELECT l.sequence, l.digest, e.id, jsonb_build_array(
    l.sequence, e.id, e.at AT TIME ZONE 'UTC', e.actor, e.action, e.summary,
    e.reason, e.patient, e.subject, e.page, e.details
)::text
FROM audit_link l LEFT JOIN audit_entry e ON e.id = l.entry_id ORDER BY l.sequence
"""
SIGNED_FIELDS = ("name", "meaning", "evidence_sha256", "subject", "signed_at")


@dataclass(frozen=True)
class ChainCheck:
    """The result of verifying the audit chain. ``problem`` is empty if it is intact."""

    links: int  # found sound
    head: str  # "sequence:digest" of the last of them
    broken_link: int | None = None
    problem: str = ""


def head() -> str:
    """The newest link. Kept elsewhere, it shows up a trail that was later cut short or rebuilt."""
    return str(Link.objects.order_by("sequence").last() or "")


def _outside_the_chain() -> str:
    if unsealed := Entry.objects.filter(link=None).order_by("id").first():
        return f"entry {unsealed.pk} is not in the chain"
    for signature in Signature.objects.select_related("entry").iterator():
        entry = signature.entry
        sealed = {**entry.details, "subject": entry.subject, "signed_at": entry.at}
        if any(getattr(signature, name) != sealed.get(name) for name in SIGNED_FIELDS):
            return f"signature {signature.pk} differs from its entry {entry.pk}"
    return ""


@transaction.atomic
def verify(known_head: str = "") -> ChainCheck:
    """Walk the chain to its first broken link. ``known_head`` is an earlier head, which it must still hold."""
    count, previous = 0, ""

    def result(broken_link: int | None = None, problem: str = "") -> ChainCheck:
        return ChainCheck(count, f"{count}:{previous}" if count else "", broken_link, problem)

    known_sequence, _, known_digest = known_head.partition(":")
    with connection.chunked_cursor() as cursor:
        cursor.execute(SEALED_ROWS)
        for sequence, stored, entry_id, text in cursor:
            if sequence != count + 1 or entry_id is None:
                return result(count + 1, f"link {count + 1} or its entry has been removed")
            if stored != hashlib.sha256((previous + text).encode()).hexdigest():
                return result(sequence, f"link {sequence} (entry {entry_id}) does not match its hash")
            if str(sequence) == known_sequence and stored != known_digest:
                return result(
                    sequence, f"link {sequence} is not the head that was kept: the chain was rebuilt"
                )
            count, previous = sequence, stored
    if known_head and int(known_sequence) > count:
        return result(count + 1, f"link {count + 1} is missing: the chain once reached {known_sequence}")
    return result(problem=_outside_the_chain())
