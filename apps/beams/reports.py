"""A beam's part of its validation PDF. Import this inside the view."""

from apps.beams import charts, validation_tables
from apps.beams.cards import overlays_in
from apps.beams.evidence import BeamEvidence
from apps.core.pdf import Report
from apps.registry.reports import write_table
from apps.registry.selectors import bundle_of


def write_validation(report: Report, evidence: BeamEvidence) -> None:
    write_table(report, validation_tables.summary(evidence.validation))
    if evidence.origin.notes:
        report.heading("What was assumed")
    for note in evidence.origin.notes:
        report.text(note)
    panels = charts.panels(evidence.validation.curves, overlays_in(bundle_of(evidence.version)))
    for start in range(0, len(panels), 2):
        figure = report.figure(75)
        if not start:  # a heading could be left behind on the page before
            figure.suptitle("Measured (circles) and calculated (lines)", fontweight="bold")
        columns = figure.subplots(2, 2, sharex="col", height_ratios=(5, 2)).T
        for (above, below), panel in zip(columns, panels[start : start + 2], strict=False):
            for line in panel.lines:
                (x_mm, measured, calculated), dots = line.overlay, line.marked
                above.plot(x_mm, calculated, color=line.colour, linewidth=0.6, label=line.name)
                above.plot(
                    x_mm[dots], measured[dots], "o", color=line.colour, ms=2, mew=0.4, fillstyle="none"
                )
                below.plot(x_mm, line.difference_percent, color=line.colour, linewidth=0.5)
            handles = dict(zip(*above.get_legend_handles_labels()[::-1], strict=True))
            above.legend(handles.values(), handles, fontsize=5, frameon=False, loc="upper right")
            above.set(
                title=panel.title + (", held out" if panel.is_held_out else ""), ylabel=charts.DOSE_AXIS
            )
            below.set(xlabel=panel.x_title, ylabel=charts.DIFFERENCE_AXIS, ylim=charts.DIFFERENCE_RANGE)
        for axes in columns[len(panels) - start :].flat:
            axes.set_visible(False)
        report.plot(figure)
