"""From a log's bytes to unsaved rows. It writes nothing, so the slow part holds no lock."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from apps.core.records import this_release
from apps.deliveries.models import LEAF_STATISTICS, Candidate, Field, FieldDetail, FieldVerdict, Link, Log
from apps.deliveries.plan_copies import planned
from apps.files.services import read_all
from apps.machines.limits import LimitBook
from apps.plans.models import Beam
from apps.plans.services import network_input, out_of_scope
from ml_engine.delivery import model
from ml_engine.delivery.limits import Limits
from ml_engine.delivery.matching import Match
from ml_engine.delivery.results import Finding
from ml_engine.delivery.technique import technique
from ml_engine.errors import InputError
from ml_engine.formats import parse_log

if TYPE_CHECKING:
    from ml_engine.delivery.analysis import FieldAnalysis

LINKS = {"certain": Link.LINKED, "doubtful": Link.DOUBTFUL, "none": Link.NONE}
COPIED = (
    "planned_mu",
    "delivered_mu",
    "whole",
    "resumed",
    "mu_error_percent",
    "log_gamma",
    "holds",
    "technique",
)


@dataclass
class Rows:
    field: Field
    detail: FieldDetail
    candidates: Sequence[Candidate] | None = None  # None keeps the stored ones


def limits_for(book: LimitBook, log: Log, logged: model.LogField) -> Limits:
    kind = technique(logged.planned if logged.planned.total_mu > 0 else logged.delivered)
    return book.delivery(log.machine_id, kind, log.format)


def reread(log: Log) -> model.MachineLog:
    return parse_log(read_all(log.files), mlc=log.read_with.mlc, leaf_scale=log.read_with.leaf_scale)


def analysed(logged: model.LogField, beam: Beam | None, limits: Limits) -> "FieldAnalysis":
    from ml_engine.delivery import analyse  # loads Numba, which most pages never need

    try:
        stored = planned(beam) if beam else None
    except InputError as error:  # an earlier release accepted the plan
        return replace(analyse(logged, None, limits), not_assessed=f"its plan is now refused: {error}")
    return analyse(logged, stored, limits)


def recomputed(field: Field) -> "FieldAnalysis":
    """A stored field with its maps, which are quicker to make again than to keep."""
    return analysed(reread(field.log).fields[field.index], field.beam, field.detail.limits)


def _scoring(result: "FieldAnalysis", beam: Beam | None) -> dict[str, Any]:
    part = "" if result.whole else "it is only part of a delivery"
    if reason := result.not_assessed or part or (out_of_scope(planned(beam)) if beam else ""):
        return {"model_input": None, "not_scorable": reason}
    return network_input(result.field.planned, result.field.delivered)


def _packed_leaves(result: "FieldAnalysis") -> bytes:
    layers = [[getattr(layer, name) for name in LEAF_STATISTICS] for layer in result.leaves]
    return np.concatenate(layers, axis=-1).astype("<f2").tobytes() if layers else b""


def note_link(rows: Rows, found: Match[int]) -> None:
    rows.field.link, rows.detail.link_evidence = LINKS[found.status], found.evidence
    rows.candidates = [
        Candidate(field=rows.field, beam_id=pk, evidence=evidence, fit=fit)
        for (pk, evidence), fit in zip(found.candidates, found.fits, strict=True)
        if found.status == "doubtful"
    ]


def verdict_of(findings: Sequence[Finding], not_assessed: str) -> tuple[str, str]:
    """A field's ``verdict`` and ``reason``, from findings that are in order, worst first."""
    if findings:
        return findings[0].level, findings[0].message
    return (
        (FieldVerdict.NOT_ASSESSED, f"Not assessed: {not_assessed}.")
        if not_assessed
        else (FieldVerdict.CLEAN, "")
    )


def fill(rows: Rows, logged: model.LogField, beam: Beam | None, limits: Limits) -> None:
    """Analyse the field, against its beam if it has one, and set the results on its rows."""
    result = analysed(logged, beam, limits)
    field, detail, summary = rows.field, rows.detail, result.summary()
    for name in (*COPIED, "leaf_rms_mm", "leaf_p95_mm"):
        setattr(field, name, getattr(summary, name))
    field.beam, field.mcs = beam, result.complexity.get("mcs")
    field.name = logged.name or (beam.name if beam else "")
    field.energy = logged.energy or (beam.energy if beam else "")
    field.verdict, field.reason = verdict_of(summary.findings, result.not_assessed)
    field.made_up = []
    detail.summary, detail.limits, detail.leaf_errors = summary, limits, _packed_leaves(result)
    detail.release = this_release()
    for name, value in _scoring(result, beam).items():
        setattr(detail, name, value)
