#!/usr/bin/env python3
"""Set up .venv from the pinned requirements if need be, then run a qaplatform command in it."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"
# The pinned requirements have no builds for 3.15, and one of them refuses 3.14.1.
MINORS = (14, 13, 12, 11)
REFUSED = (14, 1)


def is_usable(python: str) -> bool:
    if not (program := shutil.which(python)):
        return False
    said = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
    if not (found := re.match(r"Python 3\.(\d+)\.(\d+)", said)):
        return False
    minor, patch = map(int, found.groups())
    return minor in MINORS and (minor, patch) != REFUSED


def usable_python() -> str:
    """This Python if the requirements fit it, else the newest on the path that they do."""
    for python in [sys.executable, *(f"python3.{minor}" for minor in MINORS)]:
        if is_usable(python):
            return str(shutil.which(python))
    sys.exit(
        f"The platform needs Python 3.{MINORS[-1]} to 3.{MINORS[0]}, other than 3.{REFUSED[0]}.{REFUSED[1]}. "
        f"Install one beside this Python {sys.version.split()[0]}, then run the command again."
    )


def install(requirements: Path) -> None:
    stamp = VENV / f"{requirements.name}.sha256"
    digest = hashlib.sha256(requirements.read_bytes()).hexdigest()
    if stamp.exists() and stamp.read_text() == digest:
        return
    steps = [[str(PYTHON), "-m", "pip", "install", "--quiet", "--requirement", str(requirements)]]
    if not is_usable(str(PYTHON)):  # there is none yet, or an attempt with another Python left it
        steps.insert(0, [usable_python(), "-m", "venv", "--clear", str(VENV)])
    elif not (VENV / "bin" / "pip").exists():
        steps.insert(0, [str(PYTHON), "-m", "ensurepip", "--default-pip"])
    print(f"Installing {requirements.name} into .venv. This takes a minute or two, once.", file=sys.stderr)
    for step in steps:
        # Standard output may be promised to JSON.
        if subprocess.run(step, stdout=sys.stderr).returncode:
            sys.exit("Set-up failed. Put right what the message above names, then run the command again.")
    stamp.write_text(digest)


def main() -> None:
    install(ROOT / "requirements.txt")
    if sys.argv[1:2] == ["test"]:
        install(ROOT / "requirements-dev.txt")
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    os.execve(
        PYTHON, [str(PYTHON), "-P", "-m", "qaplatform", *sys.argv[1:]], {**os.environ, "PYTHONPATH": path}
    )


if __name__ == "__main__":
    main()
