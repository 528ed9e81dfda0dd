"""The figure of an incident."""

from django.utils import timezone

from apps.core.charts import Figure, figure, label, links
from apps.incidents.dossier import Dossier

UNITS = {"output": "%", "gantry": "°", "collimator": "°", "couch": "°"}
MOST_POINTS = 500


def course(dossier: Dossier) -> Figure | None:
    """The size of the fault in each field that showed it, if there are enough of them to show a course."""
    if len(every := dossier.of_logs) < 3:
        return None
    shown = every[:: -(-len(every) // MOST_POINTS)]
    trace = {
        "type": "scatter",
        "mode": "markers",
        "x": [f"{timezone.localtime(one.seen_at):%Y-%m-%d %H:%M}" for one in shown],
        "y": [one.size for one in shown],
        "text": [label(one.error) for one in shown],
        "hovertemplate": "%{x}: %{text}<extra></extra>",
        "meta": {"links": links("review:field", (one.field_id for one in shown))},
    }
    unit = UNITS.get(dossier.incident.part, "mm")
    return figure([trace], "", f"Error ({unit})", height=220, yaxis={"rangemode": "tozero"})
