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


def _installed() -> Iterator[tuple[int, Path]]:
    folders = [folder for pattern in SYSTEM_PATTERNS for folder in Path("/").glob(pattern)]
    if initdb := shutil.which("initdb"):
        folders.append(Path(initdb).resolve().parent)
    folders += [mark.parent / "bin" for mark in _download_dir().glob("postgresql-*/complete")]
    for folder in folders:
        if (folder / "postgres").exists():
            banner = subprocess.run([folder / "postgres", "--version"], capture_output=True, text=True).stdout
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


def find(major: int | None = None) -> Path:
    """The folder of programs for that major version, or for the newest at hand."""
    usable = [found for found in _installed() if (found[0] == major if major else found[0] >= OLDEST_MAJOR)]
    if usable:
        return max(usable)[1]
    try:
        return asyncio.run(_download(major or DOWNLOADED_MAJOR))
    except Exception as error:  # rattler's errors share no base class
        package = f"postgresql-{major}" if major else "postgresql"
        raise InputError(
            f"PostgreSQL is not installed and could not be downloaded ({error}). "
            f"Install it (apt install {package}) or set DATABASE_URL."
        ) from error
