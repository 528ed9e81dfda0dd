from apps.core.charts import Figure, figure
from apps.machine_qa.beside_logs import BesideLogs

FENCE, FAILED, LOGS = "#1b5fa8", "#b3261e", "#222831"


def banks(found: BesideLogs, limit_mm: float) -> dict[str, Figure]:
    """Each bank's leaf errors in the fence and in the logs, by title. Pairs fail, so no limit is drawn."""
    figures = {}
    for name, side in zip(found.banks, ("x1_mm", "x2_mm"), strict=True):
        traces = [
            {
                "name": label,
                "type": "bar",
                "x": [one.fence.number for one in pairs],
                "y": [getattr(one.fence, side) for one in pairs],
                "width": 0.8,
                "marker": {"color": colour},
            }
            for label, colour, is_failed in (("Fence", FENCE, False), ("Fence, failed pair", FAILED, True))
            if (pairs := [one for one in found.pairs if one.is_failed == is_failed])
        ]
        if found.times:
            logs = {
                "x": [one.fence.number for one in found.pairs],
                "y": [getattr(one, f"logs_{side}") for one in found.pairs],
                "marker": {"color": LOGS, "symbol": "diamond", "size": 6},
            }
            traces.append({"name": "Logs", "mode": "markers", **logs})
        figures[f"Bank {name}"] = figure(
            [one | {"hovertemplate": "Leaf %{x}: %{y:.2f} mm"} for one in traces],
            "Leaf",
            "mm, positive is further open",
            yaxis={"autorangeoptions": {"include": [-limit_mm, limit_mm]}},
            barmode="overlay",
            showlegend=True,
        )
    return dict(sorted(figures.items()))
