"""Which files make up one log, and what their names say."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from ml_engine.delivery.model import LogFormat

_STAMP = re.compile(r"(?<!\d)\d{14}(?!\d)", re.ASCII)


@dataclass(frozen=True)
class LogFiles:
    format: LogFormat
    names: tuple[str, ...]  # the log or bank A first, then its sidecar or bank B
    waiting: str = ""  # why it cannot be read yet


def group_log_files(names: Iterable[str]) -> list[LogFiles]:
    """Group file names or /-separated paths into logs, leaving out what is no part of one."""
    groups = []
    logs: list[tuple[str, str]] = []
    sidecars: dict[str, str] = {}
    banks: dict[tuple[str, str], tuple[list[str], list[str]]] = {}
    for name in names:
        lower = name.lower()
        folder, _, base = lower.rpartition("/")
        stem, suffix = lower[:-4], lower[-4:]
        if base.startswith("."):  # such as the "._" twins that macOS leaves on shares
            continue
        if suffix == ".bin":
            logs.append((stem, name))
        elif suffix == ".txt":
            sidecars[stem] = name
        elif suffix == ".trf":
            groups.append(LogFiles("trf", (name,)))
        elif suffix == ".dlg" and base[0] in "ab":
            banks.setdefault((folder, base[1:]), ([], []))[base[0] == "b"].append(name)
        elif suffix == ".dlg":
            groups.append(LogFiles("dynalog", (name,)))

    # Exact names first, so that a log never takes the sidecar of one a second later.
    exact = [sidecars.pop(stem, None) for stem, _ in logs]
    for (stem, name), sidecar in zip(logs, exact, strict=True):
        sidecar = sidecar or (sidecars.pop(_a_second_later(stem), None) if sidecars else None)
        groups.append(LogFiles("trajectory", (name, sidecar) if sidecar else (name,)))
    for stem, name in sidecars.items():
        if stem[-15:-14] == "_" and time_in_name(stem[-14:]):
            groups.append(LogFiles("trajectory", (name,), "waiting for its log"))
    for a, b in banks.values():
        groups += [LogFiles("dynalog", pair) for pair in zip(a, b, strict=False)]
        groups += [
            LogFiles("dynalog", (name,), "waiting for its partner") for name in a[len(b) :] + b[len(a) :]
        ]
    return groups


def time_in_name(name: str, *, first: bool = False) -> datetime | None:
    """The last, or first, YYYYMMDDhhmmss in a name: the linac's local time."""
    if not (stamps := _STAMP.findall(name)):
        return None
    stamp = stamps[0 if first else -1]
    try:
        time = datetime.fromisoformat(f"{stamp[:8]}T{stamp[8:]}")
    except ValueError:
        return None
    return time if 1990 <= time.year < 2200 else None


def _a_second_later(stem: str) -> str:
    time = time_in_name(stem[-14:])
    return f"{stem[:-14]}{time + timedelta(seconds=1):%Y%m%d%H%M%S}" if time else stem
