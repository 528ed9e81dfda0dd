"""Which linac a file is of. A test counts for a linac only on evidence that nothing contradicts."""

import re
from collections.abc import Iterable

from apps.machine_qa.models import Image
from apps.machines.models import Machine
from apps.machines.selectors import machine_called
from ml_engine.errors import InputError
from ml_engine.machine_tests.results import ImageHeader

_WORKSTATION = re.compile(r"NDS-WKS-SN(\w+)")  # how a TrueBeam names itself
_LEAST_SERIAL = 4


def _is_same_serial(one: str, other: str) -> bool:
    """Varian's files often give only the end of a serial number, such as 6543 for H196543."""
    short, long = sorted((one.casefold(), other.casefold()), key=len)
    return bool(short) and (short == long or (len(short) >= _LEAST_SERIAL and long.endswith(short)))


def linac_of(given: Machine | None, serial: str, named: Iterable[Machine | None] = ()) -> Machine:
    """``given`` is the linac of the file's folder or upload. Raises InputError, with a clause, if there is doubt."""
    by_serial = [one for one in Machine.objects.exclude(serial="") if _is_same_serial(one.serial, serial)]
    found = sorted({one for one in (given, *by_serial, *named) if one}, key=str)
    stated = f"it states the serial number {serial}"
    if not found:
        raise InputError(f"{stated}, which no linac here has" if serial else "nothing names its linac")
    if len(found) > 1:
        raise InputError(f"it may be of {' or of '.join(map(str, found))}")
    if serial and found[0].serial and not by_serial:
        raise InputError(f"{stated}, but {found[0]} has {found[0].serial}")
    return found[0]


def imager_of(header: ImageHeader) -> str:
    names = (header.machine_name, header.station_name, header.serial_number)
    return ", ".join(dict.fromkeys(filter(None, names)))


def linac_of_image(header: ImageHeader, given: Machine | None) -> Machine:
    """A person's word on earlier images of the same imager holds for this one too."""
    named = [machine_called(header.machine_name), machine_called(header.station_name)]
    if imager := imager_of(header):
        earlier = Image.objects.filter(imager=imager, named_by__isnull=False).exclude(
            state=Image.State.DISMISSED
        )
        if len(chosen := Machine.objects.filter(pk__in=earlier.values("machine"))) == 1:
            return linac_of(given, "", [*chosen, *named])  # so its serial number may be the imager's own
    workstation = _WORKSTATION.fullmatch(header.station_name)
    serial = header.serial_number or (workstation[1] if workstation else "")
    found = linac_of(given, serial, named)
    if header.machine_name and not any(named) and not _is_same_serial(found.serial, serial):
        raise InputError(f"it names the linac {header.machine_name}, and not {found}")
    return found
