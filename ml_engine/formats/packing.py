"""Takes files out of compressed files and archives. Nothing is written to disk, so a path is only a name."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

from ml_engine.errors import InputError

MAX_NESTING = 3  # gzipped logs in a .tar.gz
MAX_MEMBERS = 20_000
MAX_MEMBER_BYTES = 256 * 2**20
MAX_TOTAL_BYTES = 4 * 2**30
MAX_NAME_BYTES = 300
DAMAGED = "it is damaged or incomplete, so it cannot be unpacked"

_DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".tgz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
# These may hold logs too, so they are refused aloud and not passed over.
_UNSUPPORTED = (".7z", ".rar", ".zst", ".z", ".lz4", ".cab")
_CHUNK_BYTES = 2**20
_SEE_ZIP64 = 0xFFFF

_Entry = tuple[str, Callable[[], Any]]  # a name, and what opens its stream


@dataclass(frozen=True)
class Member:
    name: str  # "logs.zip/March/a.bin" from an archive, and "a.bin" from "a.bin.gz"
    data: bytes = b""
    problem: str = ""  # why it could not be taken out


class _TooMuch(InputError):
    """An archive over the limits. It ends the whole unpacking, whereas other errors lose only one member."""

    def __init__(self) -> None:
        super().__init__(
            f"it unpacks to more than {MAX_MEMBERS:,} files or {MAX_TOTAL_BYTES >> 30} GB; split it up"
        )


def _suffix(name: str) -> str:
    base = name.rpartition("/")[2].lower()
    return base[base.rfind(".") :] if "." in base and not base.startswith(".") else ""


def is_packed(name: str) -> bool:
    return _suffix(name) in (*_DECOMPRESSORS, ".zip", ".tar", *_UNSUPPORTED)


def decompressed_name(name: str) -> str:
    """The name of the one file in a compressed file. Any other name stays as it is."""
    if (suffix := _suffix(name)) not in _DECOMPRESSORS:
        return name
    return name[: -len(suffix)] + (".tar" if suffix == ".tgz" else "")


def by_decompressed_name(names: Iterable[str]) -> dict[str, str]:
    """Map each file's name once decompressed to its present name. A plain file wins over its compressed twin."""
    return {decompressed_name(name): name for name in sorted(names, reverse=True)}


@contextmanager
def _as_damage() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # each library has many errors of its own
        raise InputError(DAMAGED) from error


def _inside(archive_name: str, member_name: str) -> str:
    parts = [part for part in member_name.replace("\\", "/").split("/") if part not in ("", ".")]
    tail = "/".join(parts).replace("\0", "").encode(errors="backslashreplace")[-MAX_NAME_BYTES:]
    return f"{archive_name}/{tail.decode(errors='ignore')}"


def _open_in_zip(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Any:
    if member.flag_bits & 1:
        raise InputError("it is locked with a password")
    # zipfile unpacks its other methods without any limit.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InputError("it was zipped by a method other than deflate")
    return archive.open(member)


def _check_directory(stream: IO[bytes]) -> int:
    """Count a zip's entries before they fill the memory. Gives the count that its end record states."""
    entries, tail = 0, b""
    stream.seek(0)
    while chunk := stream.read(_CHUNK_BYTES):
        entries += (tail[-3:] + chunk).count(b"PK\x01\x02")
        tail = (tail + chunk)[-_CHUNK_BYTES:]
    if entries > 2 * MAX_MEMBERS:
        raise _TooMuch
    end = tail.rindex(b"PK\x05\x06")
    return int.from_bytes(tail[end + 10 : end + 12], "little")


def _zip_entries(source: IO[bytes] | Path) -> list[_Entry]:
    with source.open("rb") if isinstance(source, Path) else nullcontext(source) as stream:
        stated = _check_directory(stream)
    archive = zipfile.ZipFile(source)
    # zipfile stops without a word where a damaged directory seems to end.
    if stated not in (len(archive.infolist()), _SEE_ZIP64):
        raise InputError(DAMAGED)
    members = [member for member in archive.infolist() if member.filename[-1:] not in ("", "/", "\\")]
    if sum(member.file_size for member in members) > MAX_TOTAL_BYTES:
        raise _TooMuch
    return [(member.filename, partial(_open_in_zip, archive, member)) for member in members]


def _open_in_tar(archive: tarfile.TarFile, member: tarfile.TarInfo) -> Any:
    if not member.isfile():
        raise InputError("it is a link or a device, not a file")
    return archive.extractfile(member)


def _tar_entries(data: bytes) -> list[_Entry]:
    archive = tarfile.TarFile(fileobj=io.BytesIO(data))
    entries: list[_Entry] = []
    for count, member in enumerate(archive):
        if count > 2 * MAX_MEMBERS:
            raise _TooMuch
        if not member.isdir():
            entries.append((member.name, partial(_open_in_tar, archive, member)))
    # tarfile takes a damaged or missing header for the end, which is marked by zeros.
    if not (end := data[archive.offset :]) or end.strip(b"\0"):
        raise InputError(DAMAGED)
    return entries


def _entries(name: str, data: bytes) -> list[_Entry]:
    suffix = _suffix(name)
    if suffix in _UNSUPPORTED:
        raise InputError(f"{suffix} files cannot be unpacked; use zip or gzip")
    with _as_damage():
        entries = _zip_entries(io.BytesIO(data)) if suffix == ".zip" else _tar_entries(data)
    return [(_inside(name, member_name), open_stream) for member_name, open_stream in entries]


class _Unpacking:
    """One allowance of files and bytes, shared by an archive and all the archives in it."""

    def __init__(self, member_bytes: int | None = None) -> None:
        self.member_bytes = member_bytes or MAX_MEMBER_BYTES
        self.members_left, self.bytes_left = MAX_MEMBERS, MAX_TOTAL_BYTES

    def read(self, open_stream: Callable[[], Any]) -> bytes:
        content = io.BytesIO()
        with _as_damage(), open_stream() as stream:
            while chunk := stream.read(_CHUNK_BYTES):
                self.bytes_left -= content.write(chunk)
                if self.bytes_left < 0:
                    raise _TooMuch
                if content.tell() > self.member_bytes:
                    raise InputError(f"it unpacks to more than {self.member_bytes >> 20} MB")
        return content.getvalue()

    def decompress(self, name: str, data: bytes) -> bytes:
        return self.read(partial(_DECOMPRESSORS[_suffix(name)], io.BytesIO(data)))

    def members(self, name: str, data: bytes, depth: int) -> Iterator[Member]:
        if not is_packed(name):
            yield Member(name, data)
            return
        if depth == MAX_NESTING:
            raise InputError(f"it is packed more than {MAX_NESTING} layers deep")
        if _suffix(name) in _DECOMPRESSORS:
            yield from self.members(decompressed_name(name), self.decompress(name, data), depth + 1)
            return
        entries = _entries(name, data)
        self.members_left -= len(entries)
        if self.members_left < 0:
            raise _TooMuch
        for inner_name, open_stream in entries:
            try:
                yield from self.members(inner_name, self.read(open_stream), depth + 1)
            except _TooMuch:
                raise
            except InputError as error:
                yield Member(inner_name, problem=str(error))


def decompress(name: str, data: bytes) -> bytes:
    """The content of the file that ``decompressed_name`` names."""
    return _Unpacking().decompress(name, data) if _suffix(name) in _DECOMPRESSORS else data


def zip_members(source: IO[bytes] | Path, member_bytes: int) -> list[tuple[str, Callable[[], bytes]]]:
    """Each file's name and what reads it, for a zip too large to hold at once. A stream must stay open."""
    with _as_damage():
        entries = _zip_entries(source)
    if len(entries) > MAX_MEMBERS:
        raise _TooMuch

    def read(open_stream: Callable[[], Any]) -> bytes:
        return _Unpacking(member_bytes).read(open_stream)

    return [(name, partial(read, open_stream)) for name, open_stream in entries]


def unpack(name: str, data: bytes) -> Iterator[Member]:
    """Every file inside, one at a time. A file that is not packed is its own only member.

    A bad member of an archive comes with its ``problem``. InputError means that the whole is bad or too large.
    """
    return _Unpacking().members(name, data, 0)
