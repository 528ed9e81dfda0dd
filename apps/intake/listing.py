"""What a folder holds now, and which parts of it have vanished since it was last read."""

import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

from apps.intake.sorting import HIDDEN, is_hidden, storable

MAX_DEPTH = 20
MAX_FILES = 2_000_000
AT_A_TIME = 1000

Stamp = tuple[int, int]  # size and modification time


@dataclass(frozen=True, slots=True)
class Listed:
    """A file as the folder's listing found it."""

    path: str
    stamp: Stamp = (0, 0)
    touched_s: float = 0  # copying tools put back the modification time, but cannot put back this
    why_skipped: str = ""


def stamp_of(status: os.stat_result) -> Stamp:
    return status.st_size, status.st_mtime_ns


def folders_above(name: str) -> Iterator[str]:
    """The folders that hold a file, from the top down: "a/b/c.bin" lies in "", "a/" and "a/b/"."""
    end = 0
    yield ""
    while end := name.find("/", end) + 1:
        yield name[:end]


class Listing:
    """The files under a folder, by relative name. Call ``advance`` until it returns False."""

    def __init__(self, path: str) -> None:
        self.files: dict[str, Listed] = {}
        self.folders: set[str] = set()
        self.problems: list[str] = []  # they name no file, since they are mailed
        self._steps = self._walk(path, "", ())

    def advance(self) -> bool:
        """List a little more, and say whether there may be more still."""
        steps = len(list(islice(self._steps, AT_A_TIME)))
        if len(self.files) > MAX_FILES:
            self.problems.append(f"it holds over {MAX_FILES:,} files; archive the old ones")
            self.files.clear()
            return False
        return steps == AT_A_TIME

    def _walk(self, path: str, prefix: str, above: tuple[str, ...]) -> Iterator[None]:
        try:
            if (real := os.path.realpath(path)) in above:  # a link back up
                return
            if len(above) > MAX_DEPTH:
                self.problems.append(f"it has folders more than {MAX_DEPTH} deep")
                return
            with os.scandir(path) as entries:
                self.folders.add(prefix)
                for entry in entries:
                    if self._note(entry, name := prefix + storable(entry.name)):
                        yield from self._walk(entry.path, f"{name}/", (*above, real))
                    yield
        except OSError as error:
            self.problems.append(f"{'a subfolder' if above else 'it'} cannot be read ({error.strerror})")

    def _note(self, entry: os.DirEntry[str], name: str) -> bool:
        """Note a file. True for a subfolder, which is still to be walked."""
        if is_hidden(name):
            self.files[name] = Listed(entry.path, why_skipped=HIDDEN)
            return False
        try:
            status = entry.stat()
        except FileNotFoundError:
            if entry.is_symlink():  # else it was removed a moment ago
                self.problems.append("a link in it leads nowhere. Is the share mounted?")
            return False
        except OSError as error:
            self.problems.append(f"a file in it cannot be looked at ({error.strerror})")
            return False
        if stat.S_ISREG(status.st_mode):
            self.files[name] = Listed(entry.path, stamp_of(status), status.st_ctime)
        elif not stat.S_ISDIR(status.st_mode):
            self.files[name] = Listed(entry.path, why_skipped="it is not an ordinary file")
        return stat.S_ISDIR(status.st_mode)

    def emptied(self, seen: Mapping[str, Stamp]) -> set[str]:
        """The topmost folders that held files and hold none now. Files that only moved within do not count."""
        if not (gone := [name for name in seen.keys() - self.files.keys() if not is_hidden(name)]):
            return set()
        files = {name: one.stamp for name, one in self.files.items() if not one.why_skipped}
        occupied = folders_holding(files)
        present = {(_base(name), stamp) for name, stamp in files.items()}
        lost = (name for name in gone if (_base(name), seen[name]) not in present)
        tops = (next((one for one in folders_above(name) if one not in occupied), None) for name in lost)
        return {top for top in tops if top is not None}


def _base(name: str) -> str:
    return name.rpartition("/")[2]


def folders_holding(names: Iterable[str]) -> set[str]:
    """Every folder that holds any of these files, however deep."""
    parents = {name[: name.rfind("/") + 1] for name in names}
    return {folder for parent in parents for folder in folders_above(parent)}
