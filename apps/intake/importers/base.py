"""What an importer is. Every process loads the importers, so they import the engine only when they run."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from django.db import Error as DatabaseError

from apps.files.services import read
from apps.intake.models import Arrival
from ml_engine.errors import InputError

logger = logging.getLogger(__name__)
OUTCOME = ["kind", "state", "cause", "log", "page", "files"]  # the columns that processing fills in


@dataclass
class Candidate:
    """A file, or files that belong together, for importers to recognise."""

    names: tuple[str, ...]
    read_start: Callable[[], bytes]

    @cached_property
    def start(self) -> bytes:
        """The first file's first megabytes. They are read only if an importer looks."""
        return self.read_start()

    def ends_with(self, *suffixes: str) -> bool:
        return all(name.lower().endswith(suffixes) for name in self.names)


class Importer(ABC):
    """Recognises and stores one kind of file."""

    kind: str  # kept on each arrival, so it never changes
    label: str  # as lists show it
    description: str  # as it reads after "it is not"

    def groups(self, names: Iterable[str]) -> Iterable[tuple[str, ...]]:
        """Those of the names that must arrive together, such as a log and its sidecar."""
        return ()

    @abstractmethod
    def takes(self, candidate: Candidate) -> bool:
        """Whether the file is of this kind. A damaged one counts too, so that it is rejected and not skipped."""

    @abstractmethod
    def process(self, arrivals: Sequence[Arrival]) -> None:
        """Store what they hold, and save each one's OUTCOME. It may be called again after a crash."""


class FileImporter(Importer):
    """An importer for a kind that is stored one file at a time."""

    @abstractmethod
    def store(self, arrival: Arrival, data: bytes) -> tuple[str, bool]:
        """Store the file. Return the page of what it became, and whether it was new. InputError rejects it."""

    def process(self, arrivals: Sequence[Arrival]) -> None:
        for arrival in arrivals:
            with rejecting(arrival):
                (sha256,) = arrival.files.values()
                arrival.page, is_new = self.store(arrival, read(sha256))
                arrival.state = Arrival.State.STORED if is_new else Arrival.State.DUPLICATE
            arrival.save(update_fields=OUTCOME)


@contextmanager
def rejecting(arrival: Arrival) -> Iterator[None]:
    """Mark the arrival as rejected, with the cause, if its file raises an error. Other files carry on."""
    try:
        yield
    except InputError as error:
        arrival.state, arrival.cause = Arrival.State.REJECTED, str(error)
    except (DatabaseError, OSError, MemoryError):
        raise  # our trouble, not the file's: the job is tried again
    except Exception as error:
        logger.exception("File %s could not be analysed", arrival.pk)
        arrival.state = Arrival.State.REJECTED
        arrival.cause = f"it could not be analysed ({type(error).__name__})"
