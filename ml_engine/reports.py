"""Whole logs and plans as JSON-ready reports, with predicted passing rates, without a database."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from typing import TYPE_CHECKING, Any

from ml_engine.delivery.analysis import analyse
from ml_engine.delivery.complexity import complexity
from ml_engine.delivery.maps import FluenceGrid, fluence
from ml_engine.delivery.matching import BeamSignature, FieldSignature, beam_signature, field_signature
from ml_engine.delivery.model import Delivery, MachineLog, PlanBeam, RTPlan
from ml_engine.delivery.named_plan import match_in_plan
from ml_engine.delivery.results import Finding
from ml_engine.delivery.technique import technique
from ml_engine.errors import InputError
from ml_engine.gpr.inputs import field_input

if TYPE_CHECKING:
    from ml_engine.gpr.predict import Predictor

Report = dict[str, Any]


def log_report(log: MachineLog, plan: RTPlan | None = None) -> Report:
    """Analyse each field of a log. One that was not assessed gets a finding, so no findings means clean."""
    beams = {beam: beam_signature(plan, beam) for beam in plan.beams} if plan else {}
    fields, to_predict = [], []
    for field in log.fields:
        beam, link = _link(field_signature(log, field), beams) if plan else (None, None)
        analysis = analyse(field, beam)
        summary = asdict(analysis.summary())
        report: Report = {key: list(one) if isinstance(one, tuple) else one for key, one in summary.items()}
        report |= {"link": link, "predicted_gpr": None}
        if link and not beam:
            words = f"Not compared with the plan. {link['evidence']}"
            report["findings"].append(asdict(Finding("not_linked", "tolerance", words)))
        if analysis.not_assessed:
            words = f"Not assessed: {analysis.not_assessed}."
            report["findings"].append(asdict(Finding("not_assessed", "tolerance", words)))
        elif not beam or beam.radiation == "PHOTON":
            to_predict.append((report, analysis.field.planned, analysis.field.delivered))
        fields.append(report)
    keys = "kind format version patient_id plan_name plan_uid machine_serial mlc imaging_mu notes"
    return {
        **{key: None if (value := getattr(log, key)) == "" else value for key in keys.split()},
        "delivered_at": log.delivered_at and log.delivered_at.isoformat(),
        "fields": fields,
        "model": _predict(to_predict),
    }


def plan_report(plan: RTPlan) -> Report:
    beams, to_predict = [], []
    for beam in plan.beams:
        delivery = beam.delivery
        report = {
            "number": beam.number,
            "name": beam.name,
            "energy": beam.energy or None,
            "technique": technique(delivery),
            "modifiers": beam.modifiers,
            "mu": delivery.total_mu,
            "fraction_groups": [
                asdict(group) | {"fractions": plan.fractions_by_group.get(group.fraction_group)}
                for group in beam.groups
            ],
            "fluence_mu_mm2": fluence(delivery, grid=FluenceGrid.around(delivery)).mu_mm2,
            "complexity": complexity(delivery, beam.dose_gy),
            "predicted_gpr": None,
        }
        beams.append(report)
        if beam.radiation == "PHOTON":
            to_predict.append((report, delivery, None))
    return {
        **{key: getattr(plan, key) or None for key in ("uid", "label", "patient_id", "fractions", "intent")},
        "verifies": plan.verifies,
        "notes": plan.unread_beams,
        "beams": beams,
        "model": _predict(to_predict),
    }


def _link(signature: FieldSignature, beams: dict[PlanBeam, BeamSignature]) -> tuple[PlanBeam | None, Report]:
    beam, found = match_in_plan(signature, beams)
    return beam, {"status": found.status, "evidence": found.evidence, "beam": beam and beam.number}


@cache
def _predictor() -> "Predictor":
    from ml_engine.gpr.predict import Predictor, starter

    return Predictor(starter())


def _predict(wanted: Sequence[tuple[Report, Delivery, Delivery | None]]) -> Report | None:
    """Fill in each report's rates, and say which model gave them."""
    inputs = []
    for report, planned, delivered in wanted:
        with suppress(InputError):  # a beam that is never open has no rate
            inputs.append((report, field_input(planned, delivered)))
    if not inputs:
        return None
    for (report, _), rates in zip(inputs, _predictor().predict([one for _, one in inputs]), strict=True):
        report["predicted_gpr"] = rates
    return {"name": "starter", "simulated": True}
