#!/usr/bin/env python3
"""Set up .venv from the pinned requirements if need be, then run a qaplatform command in it."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"


def install(requirements: Path) -> None:
    stamp = VENV / f"{requirements.name}.sha256"
    digest = hashlib.sha256(requirements.read_bytes()).hexdigest()
    if stamp.exists() and stamp.read_text() == digest:
        return
    print(f"Installing {requirements.name} into .venv. This takes a minute or two, once.", file=sys.stderr)
    steps = [[str(PYTHON), "-m", "pip", "install", "--quiet", "--requirement", str(requirements)]]
    if not (VENV / "bin" / "pip").exists():
        steps.insert(0, [sys.executable, "-m", "venv", str(VENV)])
    for step in steps:
        # Standard output may be promised to JSON.
        if subprocess.run(step, stdout=sys.stderr).returncode:
            sys.exit("Set-up failed. Put right what the message above names, then run the command again.")
    stamp.write_text(digest)


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 - whatever Python the machine has runs this file
        sys.exit("The platform needs Python 3.11 or later.")
    install(ROOT / "requirements.txt")
    if sys.argv[1:2] == ["test"]:
        install(ROOT / "requirements-dev.txt")
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    os.execve(
        PYTHON, [str(PYTHON), "-P", "-m", "qaplatform", *sys.argv[1:]], {**os.environ, "PYTHONPATH": path}
    )


if __name__ == "__main__":
    main()
