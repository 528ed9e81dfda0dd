"""A model's card in words and tables, for its page and its PDF."""

from typing import Any, NamedTuple

from apps.machines.models import Machine
from apps.registry.models import ModelVersion
from apps.scans import selectors

_METHODS = {"measured": "As measured", "network": "This model", "simulated model": "The simulated model"}


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[Any]]


def facts(version: ModelVersion) -> list[tuple[str, str]]:
    config, ranges, data, metrics = (
        version.card[key] for key in ("config", "input_ranges", "data", "metrics")
    )
    response, design = config["response"], config["design"]
    found = [
        ("Chamber", config["detector"]),
        ("Status", version.get_status_display()),
        ("Field sizes", "{:g} to {:g} mm".format(*ranges["field_mm"])),
        ("Depths", "{:g} to {:g} mm".format(*ranges["depth_mm"])),
        ("Energies", "{:g} to {:g} MV".format(*ranges["energy"])),
        ("Longest step in the penumbra", f"{ranges['max_step_mm']:g} mm"),
        (
            "Network",
            f"{design['inputs']} inputs {design['spacing_mm']:g} mm apart, {design['hidden']} neurons",
        ),
    ]
    if not selectors.is_from_pairs(version):
        return [*found, ("Trained on", f"{data.get('simulated_linacs', 0):,} simulated linacs")]
    machines = Machine.objects.filter(pk__in=version.scope.get("machines", ()))
    return [
        *found,
        ("Trained on", f"{data['pairs']} pairs, against {', '.join(data.get('references', ()))}"),
        ("Fitted response", f"σ {metrics['response_sigma_mm']:.2f} mm, tails {response['tail_mm']:.2f} mm"),
        ("Left unexplained by it", f"{metrics['response_rms_percent']:.2f}% RMS"),
        ("Commissioned for", ", ".join(map(str, machines)) or "No machine"),
    ]


def tables(version: ModelVersion) -> list[Table]:
    metrics, data = version.card["metrics"], version.card["data"]
    if not selectors.is_from_pairs(version):
        errors = [
            [name, metrics.get(f"simulated_penumbra_error{key}_mm")]
            for name, key in (("As measured", "_before"), ("This model", ""))
        ]
        return [Table("On held-out simulated linacs", ["Method", "Mean penumbra error (mm)"], errors)]

    def figures(found: dict[str, float]) -> list[str]:
        return [f"{found['penumbra_error_mm']:.2f}", f"{found['gamma_percent']:.1f}"]

    gamma = "Gamma, 0.5%/0.5 mm global, 5% cut-off (%)"
    methods = sorted(metrics["methods"].items(), key=lambda item: item[1]["penumbra_error_mm"])
    fields = [(f"{field['field_mm']:g}", field["methods"]) for field in metrics["fields"]]
    found = [
        Table(
            "Each pair, corrected by a model that had not seen its field size",
            ["Method", "Mean penumbra error (mm)", gamma],
            [[_METHODS.get(name, name), *figures(scores)] for name, scores in methods],
        ),
        Table(
            "By held-out field size",
            [
                "Field (mm)",
                "Pairs",
                "Error measured (mm)",
                "Gamma measured (%)",
                "Error corrected (mm)",
                "Gamma corrected (%)",
            ],
            [
                [size, own["network"]["profiles"], *figures(own["measured"]), *figures(own["network"])]
                for size, own in fields
            ],
        ),
    ]
    return found + [
        Table("Pairs left out", ["Pair and cause"], [[one] for one in data.get("left_out", ())])
    ] * bool(data.get("left_out"))
