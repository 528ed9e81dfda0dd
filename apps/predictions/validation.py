"""What a model's validation page shows."""

from datetime import datetime
from typing import Any

from apps.machines.models import Machine
from apps.predictions import charts, monitoring, services
from apps.registry.models import ModelVersion, Status
from ml_engine.criteria import Criteria
from ml_engine.gpr.calibration import failures_needed
from ml_engine.gpr.ranges import MIN_PLANS, technique_name
from ml_engine.gpr.recipes import METHODS


def _period(part: dict[str, Any]) -> dict[str, Any]:
    return (
        part
        | {"plans": len(part["plans"])}
        | {end: datetime.fromisoformat(part[end]) for end in ("from", "to")}
    )


def _since(record: monitoring.Record) -> dict[str, Any]:
    from ml_engine.gpr.evaluate import share

    pairs = [
        (one.plan_id, *pair) for one in record.plans for pair in zip(one.predicted, one.measured, strict=True)
    ]
    points = dict(zip(("plans", "predicted", "measured"), zip(*pairs[:2000], strict=True), strict=False))
    return {
        "record": record,
        "caught_since": share(record.failures - len(record.missed), record.failures),
        "later_scatter": charts.scatter(points, record.promise.cutoff) if pairs else None,
    }


def evidence(version: ModelVersion) -> dict[str, Any]:
    record, card = monitoring.Record(version), version.card
    promise, config, metrics = record.promise, card["config"], card["metrics"]
    machines = {str(pk): name for pk, name in Machine.objects.values_list("pk", "name")}
    groups = [
        group
        | {
            "machine": machines.get(group["machine"], "Not known"),
            "technique": technique_name(group["technique"]),
            "is_known": group in promise.ranges.known_groups,
        }
        for group in promise.ranges.groups
    ]
    scope = version.scope
    return {
        "promise": promise,
        "criteria": Criteria.from_label(promise.criteria),
        "failures_needed": failures_needed(promise.cutoff.sensitivity_percent),
        "triage": metrics["triage"],
        "abstained": metrics["abstained"],
        "method": METHODS[config["method"]],
        "candidates": [
            {
                "name": name,
                "is_chosen": key == config["method"],
                "validation_mae": metrics["validation"][key][promise.criteria]["mae"],
                **metrics["test"][key][promise.criteria],
            }
            for key, name in METHODS.items()
        ],
        "by_criteria": [
            {
                "label": label,
                "coverage": metrics["coverage"][label],
                "median": metrics["test"]["median"][label],
                **row,
            }
            for label in config["labels"]
            if (row := metrics["test"][config["method"]].get(label))
        ],
        "scatter": charts.scatter(metrics["points"], promise.cutoff),
        "errors": charts.errors(metrics["points"]),
        "training": _period(card["data"]["training"]),
        "test": _period(card["data"]["test"]),
        "groups": groups,
        "min_plans": MIN_PLANS,
        "scope": scope
        and [
            *(machines[pk] for pk in scope["machines"]),
            *map(technique_name, scope["techniques"]),
            *scope["energies"],
        ],
        "suspension": version.transitions.last() if version.status == Status.SUSPENDED else None,
        "service_events": monitoring.services_since_training(version),
        "objections": services.objections(record),
        **_since(record),
    }
