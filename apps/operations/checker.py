"""Re-hashes the store, and holds the audit chain to a head that is kept outside the database."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from django.conf import settings

from apps.audit import chain
from apps.audit.models import Link
from apps.files import services as files
from apps.files.models import StoredFile
from apps.operations import backups
from apps.operations.encryption import PrivateKey
from apps.operations.pools import pool_in
from ml_engine.progress import Progress
from qaplatform import home

PAGE = 2000


@dataclass
class StoreReport:
    files: int = 0
    damaged: list[str] = field(default_factory=list)
    repaired: list[str] = field(default_factory=list)  # in the store or in the backups, each from the other


def _hashes() -> Iterator[str]:
    rows, last = StoredFile.objects.order_by("pk").values_list("pk", flat=True), ""
    while page := list(rows.filter(pk__gt=last)[:PAGE]):
        yield from page
        last = page[-1]


def check_store(progress: Progress, private_key: PrivateKey | None = None) -> StoreReport:
    """Re-hash every original, and repair the store and the backups' copies from each other.

    A name is a hash, so an intact copy can safely replace a damaged one. An encrypted copy can repair the store
    only with the private key.
    """
    files.require_store()
    pool = pool_in(settings.BACKUP_DIR, backups.public_key(), private_key)
    backed_up = pool.hashes()
    report, total = StoreReport(), StoredFile.objects.count()
    for sha256 in _hashes():
        progress(min(report.files / total, 1), f"Checking original {report.files + 1:,} of {total:,}")
        report.files += 1
        if ours := files.intact_copy(sha256):
            if sha256 in backed_up and not pool.is_sound(sha256):
                pool.put(sha256, ours)
                report.repaired.append(sha256)
        elif spare := pool.intact_copy(sha256):
            files.put(sha256, spare)
            report.repaired.append(sha256)
        else:
            report.damaged.append(sha256)
    return report


def holds_kept_head() -> bool:
    """Whether the audit chain still contains the head that is kept outside the database."""
    if not (kept := home.kept_audit_head()):
        return True
    sequence, _, digest = kept.partition(":")
    return sequence.isdecimal() and Link.objects.filter(sequence=sequence, digest=digest).exists()


def keep_head() -> None:
    """Move the kept head forward, unless the chain has lost it: then it is the evidence of a rewrite."""
    head = chain.head()
    if head != home.kept_audit_head() and holds_kept_head():
        home.keep_audit_head(head)
