"""The dose of a plan's whole course, from one RT Dose or from one for each beam or fraction group."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
from pydicom.dataset import Dataset

from ml_engine.delivery.model import RTPlan
from ml_engine.errors import InputError
from ml_engine.formats.dicom import open_dicom, text
from ml_engine.formats.dicom_headers import Incomplete
from ml_engine.formats.rtdose import dose_volume
from ml_engine.patient.dose import Dose

Part = tuple[int, int]  # a fraction group's place in the plan, and a beam's number
# DICOM's sums over part of a plan. Each holds all the fractions, unless it is of a session.
_PARTIAL = ("FRACTION", "FRACTION_SESSION", "BEAM", "BEAM_SESSION")


def read_planned_dose(files: Iterable[bytes], plan: RTPlan, position: str) -> tuple[Dose, tuple[str, ...]]:
    """The planned dose and notes on it, from the RT Doses that refer to a plan.

    A dose is taken for what its file says that it is, and never rescaled to fit the plan's prescription or MU.
    """
    due = {(group.fraction_group, beam.number) for beam in plan.beams for group in beam.groups}
    wholes, partial, refusals = [], [], []
    for data in files:
        try:
            with open_dicom(data, pixels=False) as dataset:
                summed = text(dataset, "DoseSummationType").upper()[:16]
                if summed == "PLAN":
                    wholes.append(data)
                elif summed not in _PARTIAL:
                    raise InputError(
                        f"the dose is summed by {summed or 'nothing'}; export the plan's own dose"
                    )
                elif parts := _parts(dataset, summed, plan, due):  # a set-up beam's dose has none
                    partial.append((data, summed, parts))
        except InputError as error:
            refusals.append(error)
    if len(wholes) > 1:
        raise InputError("the plan has several planned doses, and it is not clear which of them holds")
    if wholes:
        return _volume(wholes[0], position), ()
    if not partial:
        raise refusals[0] if refusals else Incomplete("the plan's RT Dose is missing")

    counts = Counter(part for _, _, parts in partial for part in parts)
    if twice := [part for part, count in counts.items() if count > 1]:
        raise InputError(f"two RT Doses hold the dose of beam {min(twice)[1]}, so they cannot be added up")
    if missing := sorted({beam for _, beam in due - counts.keys()}):
        raise Incomplete(f"the planned dose of these beams is missing: {', '.join(map(str, missing))}")
    return _added(partial, plan, position)


def _volume(data: bytes, position: str) -> Dose:
    with open_dicom(data) as dataset:
        return dose_volume(dataset, position)


def _parts(dataset: Dataset, summed: str, plan: RTPlan, due: set[Part]) -> set[Part]:
    references = dataset.get("ReferencedRTPlanSequence") or [Dataset()]
    parts = set()
    for reference in references[0].get("ReferencedFractionGroupSequence") or [Dataset()]:
        beams = {int(one.ReferencedBeamNumber) for one in reference.get("ReferencedBeamSequence") or []}
        groups = {group for group, _ in due}
        if len(groups) > 1:
            if (number := reference.get("ReferencedFractionGroupNumber")) not in plan.group_numbers.values():
                raise InputError("the dose does not say which of the plan's fraction groups it is of")
            groups = {place for place, its_number in plan.group_numbers.items() if its_number == number}
        if summed.startswith("BEAM") and not beams:
            raise InputError("the dose is that of one beam, and does not say which")
        parts |= {
            part for part in due if part[0] in groups and (summed.startswith("FRACTION") or part[1] in beams)
        }
    return parts


def _added(
    partial: list[tuple[bytes, str, set[Part]]], plan: RTPlan, position: str
) -> tuple[Dose, tuple[str, ...]]:
    total, notes = None, []
    for data, summed, parts in partial:
        dose, fractions = _volume(data, position), 1
        if summed.endswith("SESSION"):
            counts = {plan.fractions_by_group.get(group) for group, _ in parts}
            if len(counts) > 1 or not (fractions := counts.pop() or 0):
                raise InputError(
                    "the dose is that of one session, and the plan does not say how many there are"
                )
            notes.append(
                "The planned dose is that of one session, and was multiplied by the plan's fractions. "
                "So their number is not checked."
            )
        elif summed == "FRACTION":
            notes.append(
                "The planned dose is summed by FRACTION, which in DICOM means all of a group's fractions."
            )
        if total is None:
            total = Dose(np.zeros_like(dose.gy), dose.grid)
        total.gy[...] += fractions * (dose.gy if dose.grid == total.grid else dose.on(total.grid))
    assert total
    if len(partial) > 1:
        notes.append(
            f"The planned dose is the sum of {len(partial)} files, each for a beam or a fraction group."
        )
    return total, tuple(dict.fromkeys(notes))
