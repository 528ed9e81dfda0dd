"""Reads a folder: takes each new file once it has stopped changing."""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from django.db import transaction
from django.utils import timezone

from apps.files.services import store_all
from apps.intake import services
from apps.intake.models import Arrival, Folder, Run, SeenFile
from apps.intake.sorting import MAX_FILE_BYTES, SNIFF_BYTES, TOO_LARGE, Parcel, kind_of, parcels, storable
from ml_engine.errors import InputError
from ml_engine.progress import Progress

SETTLE_S = 3.0
MAX_DEPTH = 20
MAX_FILES = 2_000_000


@dataclass(frozen=True, slots=True)
class Listed:
    path: str
    stamp: tuple[int, int]  # size and modification time
    touched_s: float  # copying tools put back the modification time, but cannot put back this


def _stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


def _walk(
    path: str, prefix: str, problems: list[str], above: tuple[str, ...] = ()
) -> Iterator[tuple[str, Listed]]:
    try:
        if (real := os.path.realpath(path)) in above:  # a link back up
            return
        if len(above) > MAX_DEPTH:
            problems.append(f"it has folders more than {MAX_DEPTH} deep")
            return
        with os.scandir(path) as listing:
            entries = [entry for entry in listing if not entry.name.startswith(".")]
    except OSError as error:
        problems.append(f"{'a subfolder' if above else 'it'} cannot be read ({error.strerror})")
        return
    for entry in entries:
        try:
            if entry.is_dir():
                yield from _walk(entry.path, f"{prefix}{storable(entry.name)}/", problems, (*above, real))
            elif entry.is_file():
                status = entry.stat()
                yield prefix + storable(entry.name), Listed(entry.path, _stamp(status), status.st_ctime)
        except FileNotFoundError:
            continue  # removed since the listing
        except OSError as error:
            problems.append(f"a file in it cannot be looked at ({error.strerror})")


class Reading:
    """One reading of one folder."""

    def __init__(self, run: Run, folder: Folder) -> None:
        self.run, self.folder = run, folder
        self.problems: list[str] = []
        self.files: dict[str, Listed] = {}
        self.ignored = 0

    def _list(self) -> None:
        for name, listed in _walk(self.folder.path, "", self.problems):
            self.files[name] = listed
            if len(self.files) > MAX_FILES:
                self.problems.append(f"it holds over {MAX_FILES:,} files; archive the old ones")
                self.files.clear()
                return
        self.listed_s = time.monotonic()

    def _contents(self, parcel: Parcel) -> dict[str, bytes] | None:
        """None while a file is still changing."""
        listed = [self.files[name] for name in parcel.names]
        if any(one.touched_s > time.time() - SETTLE_S for one in listed):
            time.sleep(max(0.0, self.listed_s + SETTLE_S - time.monotonic()))
        contents = {name: Path(one.path).read_bytes() for name, one in zip(parcel.names, listed, strict=True)}
        return contents if all(_stamp(Path(one.path).stat()) == one.stamp for one in listed) else None

    def _take(self, parcel: Parcel) -> tuple[Arrival | None, bool]:
        """Its arrival, if it is a file of ours, and whether it can be left alone while it stays as it is."""
        name, first = parcel.names[0], self.files[parcel.names[0]]
        modified = datetime.fromtimestamp(min(max(first.stamp[1] / 1e9, 0), time.time()), UTC)
        arrival = Arrival(
            run=self.run, folder=self.folder, machine=self.folder.machine, name=name, file_time=modified
        )
        arrival.kind = Arrival.Kind.LOG if parcel.is_log else Arrival.Kind.UNKNOWN
        try:
            if not parcel.is_log:
                with Path(first.path).open("rb") as file:
                    arrival.kind = kind_of(name, file.read(SNIFF_BYTES))
                if arrival.kind == Arrival.Kind.UNKNOWN:
                    self.ignored += 1
                    return None, True
            if any(self.files[name].stamp[0] > MAX_FILE_BYTES for name in parcel.names):
                arrival.state, arrival.cause = Arrival.State.REJECTED, TOO_LARGE
                return arrival, True
            contents = self._contents(parcel)
        except OSError as error:
            arrival.state, arrival.cause = Arrival.State.REJECTED, f"it cannot be read ({error.strerror})"
            return arrival, False
        if contents is None:
            arrival.state, arrival.cause = Arrival.State.WAITING, "it is still being written"
            return arrival, False
        arrival.files = store_all(contents)
        return arrival, True

    def _take_batch(self, batch: list[Parcel]) -> None:
        taken = [(parcel, *self._take(parcel)) for parcel in batch]
        seen = [
            SeenFile(
                folder=self.folder,
                name=name,
                size_bytes=self.files[name].stamp[0],
                modified_ns=self.files[name].stamp[1],
            )
            for parcel, _, is_done in taken
            if is_done
            for name in parcel.names
        ]
        names = [name for parcel in batch for name in parcel.names]
        # One transaction: a file is marked as seen only together with the job that will process it.
        with transaction.atomic():
            SeenFile.objects.bulk_create(
                seen,
                update_conflicts=True,
                unique_fields=["folder", "name"],
                update_fields=["size_bytes", "modified_ns"],
            )
            earlier = Arrival.objects.filter(folder=self.folder, name__in=names, state__in=Arrival.STUCK)
            earlier.update(state=Arrival.State.REPLACED)
            services.queue_arrivals([arrival for _, arrival, _ in taken if arrival])

    def read(self, progress: Progress) -> dict[str, int]:
        self._list()
        remembered = SeenFile.objects.filter(folder=self.folder)
        seen = {
            name: (size, ns) for name, size, ns in remembered.values_list("name", "size_bytes", "modified_ns")
        }
        if seen and not self.files and not self.problems:
            self.problems.append(f"it is empty, though it held {len(seen):,} files. Is the share mounted?")
        changed = {name for name, listed in self.files.items() if seen.get(name) != listed.stamp}
        new = (
            [parcel for parcel in parcels(self.files) if not changed.isdisjoint(parcel.names)]
            if changed
            else []
        )
        for start in range(0, len(new), services.BATCH):
            progress(start / len(new), f"Taking file {start + 1:,} of {len(new):,}")
            self._take_batch(new[start : start + services.BATCH])
        if not self.problems:
            remembered.filter(name__in=seen.keys() - self.files.keys()).delete()
        problem = "; ".join(sorted(set(self.problems)))
        Folder.objects.filter(pk=self.folder.pk).update(read_at=timezone.now(), problem=problem)
        if problem:
            raise InputError(f"{self.folder}: {problem}")
        return {"unchanged_files": len(self.files) - len(changed), "ignored_files": self.ignored}
