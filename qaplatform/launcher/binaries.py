"""Finds PostgreSQL's programs: the system's, else conda-forge's."""

import asyncio
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from ml_engine.errors import InputError

OLDEST_MAJOR = 14
DOWNLOADED_MAJOR = 17
SYSTEM_PATTERNS = ("usr/lib/postgresql/*/bin", "usr/pgsql-*/bin", "opt/homebrew/opt/postgresql*/bin")


def _download_dir() -> Path:
    # Root's server runs as another account, which cannot pass through /root.
    return (Path("/var/cache") if os.geteuid() == 0 else Path.home() / ".cache") / "qaplatform"


def _installed(program: str) -> Iterator[tuple[int, Path]]:
    folders = [folder for pattern in SYSTEM_PATTERNS for folder in Path("/").glob(pattern)]
    if on_path := shutil.which(program):
        folders.append(Path(on_path).resolve().parent)
    folders += [mark.parent / "bin" for mark in _download_dir().glob("postgresql-*/complete")]
    for folder in folders:
        if (folder / program).exists():
            banner = subprocess.run([folder / program, "--version"], capture_output=True, text=True).stdout
            if version := re.search(r"\d+", banner):
                yield int(version[0]), folder


async def _download(major: int) -> Path:
    from rattler import VirtualPackage, install, solve

    print(f"Installing PostgreSQL {major} from conda-forge, once.", file=sys.stderr)
    prefix = _download_dir() / f"postgresql-{major}"
    packages = await solve(
        ["conda-forge"], [f"postgresql {major}.*"], virtual_packages=VirtualPackage.detect()
    )
    await install(packages, target_prefix=prefix, cache_dir=_download_dir() / "packages", show_progress=False)
    (prefix / "complete").touch()
    return prefix / "bin"


def _downloaded(major: int) -> Path:
    try:
        return asyncio.run(_download(major))
    except Exception as error:  # rattler's errors share no base class
        raise InputError(
            f"PostgreSQL {major} is not installed and could not be downloaded ({' '.join(str(error).split())}). "
            f"Install it (apt install postgresql, or postgresql-{major}) or set DATABASE_URL."
        ) from error


def exactly(major: int) -> Path:
    """The folder of programs that can run a cluster of that version."""
    return dict(_installed("postgres")).get(major) or _downloaded(major)


def newest(oldest_major: int) -> Path:
    """The folder of the newest installed PostgreSQL, or of a download if that is older than ``oldest_major``."""
    major, folder = max(_installed("postgres"), default=(0, Path()))
    return folder if major >= oldest_major else _downloaded(max(oldest_major, DOWNLOADED_MAJOR))


def clients(program: str, major: int) -> Iterator[Path]:
    """pg_dump or pg_restore, none older than the server: the nearest in version first, then a download."""
    usable = sorted(found for found in _installed(program) if found[0] >= major)
    yield from (folder / program for _, folder in usable)
    if not usable:
        yield _downloaded(major) / program
    if major < DOWNLOADED_MAJOR and all(version < DOWNLOADED_MAJOR for version, _ in usable):
        yield _downloaded(DOWNLOADED_MAJOR) / program
