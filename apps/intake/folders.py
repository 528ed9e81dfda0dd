"""Reads a folder: takes each new file once it has stopped changing."""

import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path

from django.db import transaction
from django.utils import timezone

from apps.files.services import storing
from apps.intake import services, shares, sorting
from apps.intake.importers.base import Candidate
from apps.intake.listing import Listed, Listing, Stamp, folders_above, folders_holding, stamp_of
from apps.intake.models import Arrival, Folder, Run, SeenFile
from ml_engine.errors import InputError
from ml_engine.progress import Progress

SETTLE_S = 3.0
IN_USE_FOR = timedelta(days=30)  # after a subfolder's newest file came

State = Arrival.State


def _start_of(listed: Listed) -> bytes:
    with Path(listed.path).open("rb") as file:
        return file.read(sorting.SNIFF_BYTES)


def _if_unchanged(listed: Mapping[str, Listed]) -> dict[str, bytes] | None:
    contents = {name: Path(one.path).read_bytes() for name, one in listed.items()}
    return contents if all(stamp_of(Path(one.path).stat()) == one.stamp for one in listed.values()) else None


class FolderReader:
    """Reads one folder once, for one run."""

    def __init__(self, run: Run, folder: Folder, progress: Progress) -> None:
        self.run, self.folder, self.progress = run, folder, progress
        self.listing = Listing(folder.path)
        self.files = self.listing.files
        self.fraction = self.listed_s = 0.0

    def _ask(self, question: Callable[[], shares.Answer]) -> shares.Answer:
        return shares.call_with_timeout(
            question, lambda: self.progress(self.fraction, "Waiting for the folder to answer")
        )

    def _contents(self, names: tuple[str, ...]) -> dict[str, bytes] | None:
        """The files' contents by name, or None while one is still changing."""
        listed = {name: self.files[name] for name in names}
        if any(one.touched_s > time.time() - SETTLE_S for one in listed.values()):
            time.sleep(max(0.0, self.listed_s + SETTLE_S - time.monotonic()))
        return self._ask(lambda: _if_unchanged(listed))

    def _take(self, names: tuple[str, ...], keep: Callable[[bytes], str]) -> tuple[Arrival, bool]:
        """Store these files. Return their arrival, and whether to skip them until they change."""
        name, first = names[0], self.files[names[0]]
        modified = datetime.fromtimestamp(min(max(first.stamp[1] / 1e9, 0), time.time()), UTC)
        arrival = Arrival(
            run=self.run, folder=self.folder, machine=self.folder.machine, name=name, file_time=modified
        )
        try:
            if not first.why_skipped:
                arrival.kind = sorting.kind_of(Candidate(names, lambda: self._ask(lambda: _start_of(first))))
            if arrival.kind == Arrival.UNKNOWN:
                arrival.state, arrival.cause = State.SKIPPED, first.why_skipped or sorting.why_unknown(name)
                return arrival, True
            if any(self.files[name].stamp[0] > sorting.MAX_FILE_BYTES for name in names):
                arrival.state, arrival.cause = State.REJECTED, sorting.TOO_LARGE
                return arrival, True
            contents = self._contents(names)
        except OSError as error:
            arrival.state, arrival.cause = State.REJECTED, f"it cannot be read ({error.strerror})"
            return arrival, False
        if contents is None:
            arrival.state, arrival.cause = State.WAITING, "it is still being written"
            return arrival, False
        arrival.files = {name: keep(data) for name, data in contents.items()}
        return arrival, True

    def _take_batch(self, batch: list[tuple[str, ...]]) -> None:
        with storing() as keep:
            taken = [(names, *self._take(names, keep)) for names in batch]
        seen = [
            SeenFile(
                folder=self.folder,
                name=name,
                size_bytes=self.files[name].stamp[0],
                modified_ns=self.files[name].stamp[1],
            )
            for names, _, is_done in taken
            if is_done
            for name in names
        ]
        # One transaction: a file is marked as seen only together with the job that will process it.
        with transaction.atomic():
            SeenFile.objects.bulk_create(
                seen,
                update_conflicts=True,
                unique_fields=["folder", "name"],
                update_fields=["size_bytes", "modified_ns"],
            )
            services.supersede(self.folder, [name for names in batch for name in names])
            services.queue_arrivals([arrival for _, arrival, _ in taken], as_one_job=True)

    def _take_all(self, changed: set[str]) -> None:
        ordinary = (name for name, listed in self.files.items() if not listed.why_skipped)
        new = [names for names in sorting.group_files(ordinary) if not changed.isdisjoint(names)]
        new += [(name,) for name in sorted(changed) if self.files[name].why_skipped]
        for batch in services.batches(len(new)):
            self.fraction = batch.start / len(new)
            self.progress(self.fraction, f"Taking file {batch.start + 1:,} of {len(new):,}")
            self._take_batch(new[batch])

    def _missing(self, seen: Mapping[str, Stamp]) -> list[str]:
        """The emptied folders that may be shares which are not mounted. Those look empty, or are gone.

        One that is gone after a long time without a new file was archived.
        """
        emptied = self.listing.emptied(seen)
        if not self.folder.read_at:  # its path is new, and may be laid out differently
            emptied &= {""}
        suspect = self.listing.folders | set(self.folder.missing)
        if emptied - suspect:
            lately = Arrival.objects.filter(folder=self.folder, received_at__gt=timezone.now() - IN_USE_FOR)
            suspect |= folders_holding(lately.values_list("name", flat=True).iterator())
        return sorted(emptied & suspect)

    def _read(self) -> int:
        while self._ask(self.listing.advance):
            self.progress(0, f"Listed {len(self.files):,} files")
        self.listed_s = time.monotonic()
        remembered = SeenFile.objects.filter(folder=self.folder)
        seen = {
            name: (size, ns) for name, size, ns in remembered.values_list("name", "size_bytes", "modified_ns")
        }
        # A run that was cut short has taken some itself, and they are counted as received.
        own = self.run.arrivals.filter(folder=self.folder).values_list("name", "files")
        taken_earlier = {one for name, files in own for one in (name, *files)}
        if changed := {name for name, listed in self.files.items() if seen.get(name) != listed.stamp}:
            self._take_all(changed)
        if not self.listing.problems:
            self.folder.missing = self._missing(seen)
            kept = set(self.folder.missing)
            gone = seen.keys() - self.files.keys()
            remembered.filter(
                name__in=[name for name in gone if kept.isdisjoint(folders_above(name))]
            ).delete()
            if kept:
                self.listing.problems.append(_missing_message(kept, len(seen)))
        return len(self.files.keys() - changed - taken_earlier)

    def read(self) -> dict[str, int]:
        """Take the new and changed files, and count the rest. Raises InputError if any part was unreadable."""
        try:
            unchanged_files = self._read()
        except shares.NoAnswer as error:
            self.listing.problems.append(str(error))
        problem = "; ".join(sorted(set(self.listing.problems)))
        # If its path was corrected meanwhile, this reading says nothing about it.
        Folder.objects.filter(pk=self.folder.pk, path=self.folder.path).update(
            read_at=timezone.now(), problem=problem, missing=self.folder.missing
        )
        if problem:
            raise InputError(f"{self.folder}: {problem}")
        return {"unchanged_files": unchanged_files}


def _missing_message(missing: set[str], seen_count: int) -> str:
    if missing == {""}:
        return f"it is empty, though it held {seen_count:,} files. Is the share mounted?"
    subfolders = (
        "a subfolder has lost all its"
        if len(missing) == 1
        else f"{len(missing):,} subfolders have lost all their"
    )
    return f"{subfolders} files. Is the share mounted?"
