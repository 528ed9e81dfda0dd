from apps.core.charts import Figure, figure, limit_line
from apps.machine_qa.beside_logs import BesideLogs

FENCE, LOGS = "#1b5fa8", "#c2570c"


def banks(found: BesideLogs, limit_mm: float) -> dict[str, Figure]:
    """Each bank's leaf errors in the fence and in the logs, by title."""
    shared = {"x": [one.fence.number for one in found.pairs], "hovertemplate": "Leaf %{x}: %{y:.2f} mm"}
    lines = [limit_line(sign * limit_mm, f"Limit {sign * limit_mm:g}") for sign in (1, -1)]
    figures = {}
    for name, side in zip(found.banks, ("x1_mm", "x2_mm"), strict=True):
        fence_mm = [getattr(one.fence, side) for one in found.pairs]
        traces = [
            {"name": "Picket fence", "type": "bar", "y": fence_mm, "marker": {"color": FENCE}, **shared}
        ]
        if found.times:
            logs_mm = [getattr(one, f"logs_{side}") for one in found.pairs]
            marker = {"color": LOGS, "symbol": "diamond", "size": 7}
            traces.append({"name": "Logs", "mode": "markers", "y": logs_mm, "marker": marker, **shared})
        figures[f"Bank {name}"] = figure(
            traces,
            "Leaf",
            "mm, positive is further open",
            yaxis={"autorangeoptions": {"include": [-1.2 * limit_mm, 1.2 * limit_mm]}},
            shapes=lines,
            showlegend=True,
        )
    return dict(sorted(figures.items()))
