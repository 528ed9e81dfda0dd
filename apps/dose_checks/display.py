"""Dose results arranged for pages."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from django.urls import reverse

from apps.dose_checks import charts
from apps.dose_checks.models import Basis, DeliveredDose, DeliveredVerdict, DoseCheck
from ml_engine.dose_check.delivered_results import CourseDose, DeliveredLimits, DoseChange, SampledStructure
from ml_engine.dose_check.results import PlanCheck, StructureCheck

TONES = {"action": "bad", "tolerance": "warn"}
FIGURES = {"mean_percent": "Mean", "d95_percent": "D95", "near_max_percent": "Near-maximum"}


@dataclass(frozen=True)
class Cell:
    """A change in dose. Only one that is beyond a limit has a tone."""

    percent: float | None
    tone: str = ""


def with_tones(result: PlanCheck) -> dict[str, Any]:
    """Its structures, beams, goals and gamma, each with the tone of its finding, if it has one."""
    tones = {(one.code, one.subject): TONES[one.level] for one in reversed(result.findings)}
    colours = charts.colours(result.structures)
    structures = [
        (one, colours[one.name], tones.get(("target_mean", one.name), "")) for one in result.structures
    ]
    return {
        "targets": [row for row in structures if row[0].is_treated],
        "others": [row for row in structures if not row[0].is_treated],
        "beams": [(one, tones.get(("beam_point", str(one.number)), "")) for one in result.beams],
        "gamma_tone": tones.get(("gamma", ""), ""),
    }


def change_rows(changes: Sequence[DoseChange], limits: DeliveredLimits) -> list[dict[str, Any]]:
    """A row for each figure of each structure, with a cell for each of the changes. An organ counts when it rises."""
    rows = []
    for place, structure in enumerate(changes[0].structures):
        figures = [name for name in FIGURES if getattr(structure, name) is not None]
        for name in figures:
            cells = []
            for change in changes:
                percent = getattr(change.structures[place], name)
                judged = max(percent or 0, 0) if name == "near_max_percent" else percent or 0
                cells.append(Cell(percent, TONES.get(limits.level(judged), "")))
            span = len(figures) if name == figures[0] else 0
            rows.append({"structure": structure.name, "span": span, "figure": FIGURES[name], "cells": cells})
    return rows


def headline(fraction: DeliveredDose, course: CourseDose | None) -> dict[str, str]:
    """Its verdict, tone and sentence. A sound fraction is not green while the course is off, as one too many is."""
    if not (course and fraction.effect):
        return {"label": fraction.get_verdict_display(), "tone": fraction.tone, "words": fraction.sentence}
    verdict = DeliveredVerdict(min(fraction.verdict, course.so_far.level, key=DeliveredVerdict.values.index))
    label = verdict.label if verdict == fraction.verdict else f"Course: {verdict.label.lower()}"
    words = fraction.sentence if verdict == DeliveredVerdict.NOT_ASSESSED else course.sentence
    return {"label": label, "tone": DeliveredDose.TONES[verdict], "words": words}


def change_table(fraction: DeliveredDose, course: CourseDose | None) -> dict[str, Any]:
    """Its changes, beside those of the course if it has one. Load it with its record."""
    assert fraction.record
    columns = {f"Fraction {fraction.number}": course.fraction if course else fraction.record.change}
    if course:
        columns[f"Course so far ({course.fractions_given} of {course.fractions_planned})"] = course.so_far
        if course.fractions_given < course.fractions_planned:
            columns["Whole course, if the rest go like this one"] = course.if_it_stays
            columns["Whole course, if the rest go as planned"] = course.if_put_right
    return {"columns": list(columns), "rows": change_rows(list(columns.values()), fraction.limits)}


def viewer(row: DoseCheck | DeliveredDose, basis: Basis, names: dict[str, str]) -> dict[str, Any] | None:
    """The settings that the slice viewer's script reads. ``names`` are those of its two doses, by volume."""
    if not (basis.facts and row.volumes):
        return None
    structures: Sequence[StructureCheck | SampledStructure]
    if isinstance(row, DoseCheck):
        route = "dose_checks:check_volume"
        structures, prescription_gy = row.result.structures, row.result.prescription_gy
    else:
        route = "dose_checks:fraction_volume"
        groups = row.record.groups if row.record else ()
        structures = basis.sampled.structures
        prescription_gy = sum(basis.sampled.prescription_gy[group] for group in groups)
    colours = charts.colours(structures)
    roles = charts.main_roles(structures)
    first, second = names.values()
    return {
        "anatomy": reverse(route, args=[row.pk, "anatomy"]),
        "structures": [
            {"name": name, "role": roles.get(name), "colour": colours.get(name, charts.OTHER_COLOUR)}
            for name in basis.facts.volumes_cc
        ],
        "doses": [{"name": name, "url": reverse(route, args=[row.pk, key])} for key, name in names.items()],
        "difference": f"{second} less {first.lower()}",
        "gamma": "gamma" in row.volumes.files and reverse(route, args=[row.pk, "gamma"]),
        "prescription": round(prescription_gy, 2),
    }
