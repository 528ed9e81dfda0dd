"""The tables of a passing-rate model's validation, for its page and its PDF."""

from typing import Any

from apps.core.templatetags.ui import number
from apps.machines.models import Machine
from apps.registry.kinds import Table
from ml_engine.bundles import Card
from ml_engine.gpr.ranges import MIN_PLANS, technique_name
from ml_engine.gpr.recipes import METHODS
from ml_engine.gpr.sensitivity import SensitivityClaim

_FIGURES = {
    "mae": "MAE",
    "mse": "MSE",
    "rmse": "RMSE",
    "bias": "Bias",
    "spearman": "Spearman",
    "r2": "R²",
    "auc": "AUC",
}


def period(part: dict[str, Any]) -> str:
    """The number of plans and the dates of one part of a model's data."""
    return f"{len(part['plans'])} plans, {part['from'][:10]} to {part['to'][:10]}"


def share_text(share: dict[str, Any]) -> str:
    """A share with its confidence interval, such as "9 of 10: 90% (95% CI 60–98)"."""
    if not share["total"]:
        return "None to count"
    interval = f"95% CI {share['low']:.0f}–{share['high']:.0f}"
    return f"{share['count']} of {share['total']}: {share['percent']:.0f}% ({interval})"


def _figures(row: dict[str, Any]) -> list[str]:
    return [number(row[key], 2) for key in _FIGURES]


def on_simulated_fields(card: Card) -> Table:
    return Table(
        f"On {card.data['validation_fields']} simulated fields that it was not trained on",
        ["Criteria", "Simulated rates (%)", "MAE", "MAE of the median"],
        [
            [
                label,
                f"{row['mean']:.1f} ± {row['sd']:.1f}",
                number(row["mae"], 2),
                number(row["median_mae"], 2),
            ]
            for label, row in card.metrics["validation"].items()
        ],
        "Errors are in points. Some of these fields had simulated delivery faults. The figures, and the ranges "
        "shown beside its predictions, say nothing about your machines.",
    )


def accuracy(card: Card) -> Table:
    config, test, coverage = card.config, card.metrics["test"], card.metrics["coverage"]
    return Table(
        "Accuracy on the test plans",
        ["Criteria", "Results", *_FIGURES.values(), "MAE of the median", "Inside the 90% range"],
        [
            [
                label,
                row["results"],
                *_figures(row),
                number(test["median"][label]["mae"], 2),
                share_text(coverage[label]),
            ]
            for label in config["labels"]
            if (row := test[config["method"]].get(label))
        ],
        f"{METHODS[config['method']]}. Errors are in points.",
    )


def _on_figures(card: Card) -> str:
    """Whether it uses the dose check's figures, and why."""
    if not (trial := card.metrics.get("figures")):
        return "It does not use the dose check's figures: too few of its latest plans had them."
    errors = (
        f"the validation MAE was {trial['mae_with']:.2f} with them and {trial['mae_without']:.2f} without"
    )
    if card.config["figures"]:
        return f"It uses the dose check's figures, and clears no plan that lacks them: {errors}."
    return f"It does not use the dose check's figures, which were no clear help: {errors}."


def candidates(card: Card) -> Table:
    """The table of the chosen method beside the others that were tried."""
    label, metrics = card.config["criteria"], card.metrics
    return Table(
        f"Beside the baselines, at {label}",
        ["Candidate", "Validation MAE", *_FIGURES.values()],
        [
            [
                f"{name} (chosen)" if key == card.config["method"] else name,
                number(metrics["validation"][key][label]["mae"], 2),
                *_figures(metrics["test"][key][label]),
            ]
            for key, name in METHODS.items()
        ],
        "The choice was made on the validation folds alone; the other columns are the test. R² is 1 − SSE/SST, "
        f"so a bias lowers it. A bias above 0 is optimistic. {_on_figures(card)}",
    )


def learned_from(card: Card, claim: SensitivityClaim) -> Table:
    """The table of training plans by machine, technique and energy."""
    machines = {str(pk): name for pk, name in Machine.objects.values_list("pk", "name")}
    training = card.data["training"]
    return Table(
        f"Learned from {training['results']} results of {training['patients']} patients: {period(training)}",
        ["Machine", "Technique", "Energy", "Plans", "Failed", "The model"],
        [
            [
                machines.get(group["machine"], "Not known"),
                technique_name(group["technique"]),
                group["energy"] or "Not known",
                group["plans"],
                group["failures"],
                "Can assess" if group in claim.ranges.known_groups else "Abstains",
            ]
            for group in claim.ranges.groups
        ],
        f"It abstains with fewer than {MIN_PLANS} plans of a kind, and on fields more complex, smaller or larger "
        "than it has seen. The cut-off is set on all of these failures together, so it says least about a kind "
        "that has few.",
    )
