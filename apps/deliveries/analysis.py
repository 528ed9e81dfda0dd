"""From a log's bytes to unsaved rows. It writes nothing, so the slow part holds no lock."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from apps.deliveries.models import LEAF_STATISTICS, Field, FieldDetail, Link, Log, Verdict
from apps.files.services import read_all
from apps.plans.models import Beam
from apps.plans.selectors import planned
from apps.plans.services import network_input, out_of_scope
from ml_engine.delivery import model
from ml_engine.delivery.limits import Limits
from ml_engine.delivery.matching import Match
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


@dataclass(frozen=True)
class Rows:
    field: Field
    detail: FieldDetail


def reread(log: Log) -> model.Log:
    return parse_log(read_all(log.files), **log.read_with)


def analysed(logged: model.LogField, beam: Beam | None, limits: Limits) -> "FieldAnalysis":
    from ml_engine.delivery import analyse  # loads Numba, which most pages never need

    return analyse(logged, planned(beam) if beam else None, limits)


def recomputed(field: Field) -> "FieldAnalysis":
    """A stored field with its maps, which are quicker to make again than to keep."""
    return analysed(reread(field.log).fields[field.index], field.beam, Limits(**field.detail.limits))


def _scoring(result: "FieldAnalysis", beam: Beam | None) -> dict[str, Any]:
    part = "" if result.whole else "it is only part of a delivery"
    if reason := result.not_assessed or part or (out_of_scope(planned(beam)) if beam else ""):
        return {"model_input": None, "not_scorable": reason}
    return network_input(result.field.planned, result.field.delivered)


def _packed_leaves(result: "FieldAnalysis") -> bytes:
    layers = [[getattr(layer, name) for name in LEAF_STATISTICS] for layer in result.leaves]
    return np.concatenate(layers, axis=-1).astype("<f2").tobytes() if layers else b""


def note_link(rows: Rows, found: Match[int]) -> None:
    rows.field.link = LINKS[found.status]
    rows.detail.link_evidence, rows.detail.candidates = (
        found.evidence,
        [list(one) for one in found.candidates],
    )


def fill(rows: Rows, logged: model.LogField, beam: Beam | None, limits: Limits) -> None:
    """Analyse the field, against its beam if it has one, and set the results on its rows."""
    result = analysed(logged, beam, limits)
    field, detail, summary = rows.field, rows.detail, result.summary()
    for name in (*COPIED, "leaf_rms_mm", "leaf_p95_mm"):
        setattr(field, name, summary[name])
    field.beam, field.mcs = beam, result.complexity.get("mcs")
    field.name = logged.name or (beam.name if beam else "")
    field.energy = logged.energy or (beam.energy if beam else "")
    if result.findings:
        field.verdict, field.reason = result.findings[0].level, result.findings[0].message
    elif result.not_assessed:
        field.verdict, field.reason = Verdict.NOT_ASSESSED, f"Not assessed: {result.not_assessed}."
    else:
        field.verdict, field.reason = Verdict.CLEAN, ""
    detail.summary, detail.limits, detail.leaf_errors = summary, asdict(limits), _packed_leaves(result)
    for name, value in _scoring(result, beam).items():
        setattr(detail, name, value)
