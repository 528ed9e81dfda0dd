"""PDF reports. Import this inside the view."""

from typing import Any

from django.http import HttpResponse
from django.utils.text import slugify

from apps.audit.reports import finish
from apps.audit.selectors import signatures_of
from apps.core.access import Request
from apps.core.pdf import Report, when
from apps.core.templatetags.ui import number
from apps.scans import charts, selectors
from apps.scans.choosing import field_name
from apps.scans.models import ScanSet
from apps.scans.review import ReviewedScan, SetReview
from apps.scans.tables import as_scanned_and_prepared

PREPARED_MEANS = (
    "Exports and beam models use the prepared curves. Profiles are compared as they were before that."
)
MAX_PLOTS = 48
_PER_FIGURE = 6
_DASHES: dict[str, Any] = {"dot": ":", "solid": "-", "dash": "--", "dashdot": "-.", "9px,3px": (0, (9, 3))}


def scan_set_report(request: Request, scan_set: ScanSet) -> HttpResponse:
    review = SetReview(scan_set)
    report = Report("Scan set", f"{scan_set}, {scan_set.machine or 'no machine'}")
    if review.models:
        notice = "Corrected profiles are calculated by deconvolution, not measured."
        if any(version.simulated for version in review.models):
            notice += " A model marked simulated was trained on simulated scans."
        report.notice(notice)
    if review.prepared:
        report.notice(f"{review.prepared} of {len(review.scans)} scans were prepared. {PREPARED_MEANS}")
    for warning in (*review.blockers, *review.concerns):
        report.notice(warning)
    limits = "High dose {high_dose_percent:g}%, penumbra {penumbra_mm:g} mm, tail {tail_percent:g}%"
    report.facts(
        [
            ("Status", scan_set.status),
            ("Source", f"{scan_set.get_source_display()}, {scan_set.day or 'undated'}"),
            ("Models", "\n".join(map(str, review.models)) or None),
            ("Reference detector's scans", scan_set.reference),
            ("Compared with", scan_set.baseline),
            ("Tolerances", limits.format(**vars(review.tolerances)) if scan_set.baseline else None),
            ("Evidence (SHA-256)", scan_set.evidence[:16]),
        ]
    )
    _tables(report, review)
    _preparations(report, review)
    _output_factors(report, review)
    report.heading("Curves")
    # Those that need attention first, in case there are too many to draw.
    lines = sorted(enumerate(review.lines, 1), key=lambda item: item[1].verdict[1] != "bad")[:MAX_PLOTS]
    if len(review.lines) > MAX_PLOTS:
        report.text(f"{MAX_PLOTS} of {len(review.lines)} scans, those outside the tolerances first.")
    for start in range(0, len(lines), _PER_FIGURE):
        _plots(report, lines[start : start + _PER_FIGURE])
    report.heading("Files")
    report.table(
        ["Name", "SHA-256", "Stated by a person"],
        [
            [f.name, f.stored_id[:16], ", ".join(f"{k}: {v}" for k, v in f.answers.stated.items())]
            for f in review.files
            if not f.withdrawal
        ],
    )
    for file in review.files:
        if file.withdrawal:
            report.text(f"{file} was withdrawn: {file.withdrawal}")
        if file.differences:
            report.text(f"{file} is now read differently. {' '.join(file.differences)}")
    for move in scan_set.moves.select_related("file", "target"):
        report.text(f"{move}: {move.reason}")
    return finish(request, report, signatures_of(scan_set), f"scans-{slugify(scan_set.name)}")


def _tables(report: Report, review: SetReview) -> None:
    numbered = [(f"{index}. {line.scan.label}", line) for index, line in enumerate(review.lines, 1)]

    def metrics(line: ReviewedScan, *keys: str) -> list[str]:
        return [number(getattr(line.scan.final_metrics, key, None)) for key in keys]

    def state(line: ReviewedScan) -> str:
        correction = line.scan.correction
        return (
            f"{line.state[0]}: {correction.skipped}" if correction and correction.skipped else line.state[0]
        )

    if profiles := [(name, line) for name, line in numbered if line.scan.measured.kind == "profile"]:
        report.heading("Profiles")
        report.table(
            [
                "Scan",
                "Correction",
                "Width (mm)",
                "Centre (mm)",
                "Flat. (%)",
                "Sym. (%)",
                "Penumbra, measured → corrected (mm)",
            ],
            [
                [
                    name,
                    state(line),
                    *(
                        as_scanned_and_prepared(line.scan, key)
                        for key in ("width_mm", "centre_mm", "flatness_percent", "symmetry_percent")
                    ),
                    f"{number(line.penumbra_before_mm, 2)} → {number(line.penumbra_after_mm, 2)}",
                ]
                for name, line in profiles
            ],
            [7, 4, 1.6, 1.7, 1.4, 1.4, 3.2],
        )
    if depth_doses := [(name, line) for name, line in numbered if line.scan.measured.kind != "profile"]:
        report.heading("Depth doses")
        report.table(
            ["Scan", "Maximum at (mm)", "PDD10 (%)", "PDD20 (%)", "R50 (mm)", "PDD20/10"],
            [
                [
                    name,
                    *metrics(line, "dmax_mm", "pdd_100_percent", "pdd_200_percent", "r50_mm"),
                    number(getattr(line.scan.final_metrics, "pdd_20_10", None), 3),
                ]
                for name, line in depth_doses
            ],
            [2.8, 1, 1, 1, 1, 1],
        )
    if review.scan_set.reference:
        report.heading("Against the reference detector, measured → corrected")
        report.table(
            ["Scan", "Penumbra difference (mm)", "Gamma, 0.5%/0.5 mm global, 5% cut-off (%)"],
            [
                [
                    name,
                    *(
                        " → ".join(
                            number(getattr(one, key, None), digits) for one in (line.before, line.after)
                        )
                        for key, digits in (("penumbra_mm", 2), ("pass_rate", 1))
                    ),
                ]
                for name, line in numbered
                if line.before
            ],
            [3, 2, 2],
        )
    if review.scan_set.baseline:
        report.heading(f"Against {review.scan_set.baseline}")
        report.table(
            ["Scan", "High dose (%)", "Penumbra (mm)", "Tail (%)", "Result"],
            [
                [
                    name,
                    *(number(getattr(line.deviations, key, None)) for key in vars(review.tolerances)),
                    f"{line.verdict[0]}: {line.why_not_compared}".removesuffix(": "),
                ]
                for name, line in numbered
            ],
            [3.4, 1.1, 1, 1, 2.2],
        )


def _preparations(report: Report, review: SetReview) -> None:
    if not (history := selectors.preparations_of(review.scan_set).reverse()):
        return
    report.heading("Preparation")
    report.table(
        ["What", "Scans", "Undone on", "By", "When", "Reason"],
        [[one, one.standing, one.undone, one.made_by, when(one.made_at), one.reason] for one in history],
        [2, 0.8, 1, 1.6, 2, 3],
    )
    if done := [[f"{n}. {row.label}", row.done] for n, row in enumerate(review.scans, 1) if row.prepared]:
        report.table(["Scan", "Done to it"], done, [1, 1.2])


def _output_factors(report: Report, review: SetReview) -> None:
    for table in review.factor_tables:
        report.heading(f"{table}, {table.depth_mm:g} mm deep at an SSD of {table.ssd_mm:g} mm")
        origin = f"Read from {table.file_name}" if table.stored_id else "Typed"
        report.text(f"{origin} by {table.added_by}, {when(table.added_at)}.")
        rows = [[field_name(field_mm), f"{factor:.4f}"] for field_mm, factor in table.factors.items()]
        report.table(["Field (X×Y)", "Factor"], rows)


def _plots(report: Report, lines: list[tuple[int, ReviewedScan]]) -> None:
    """Each scan whole, and beside it its right penumbra."""
    rows = (len(lines) + 1) // 2
    figure = report.figure(37 * rows + 6)
    figure.set_layout_engine("none")  # working the layout out takes longer than drawing
    height_mm = 37 * rows + 6
    margins = {"left": 0.04, "right": 0.99, "bottom": 6 / height_mm, "top": 1 - 11 / height_mm}
    grid = figure.add_gridspec(rows, 4, width_ratios=[2, 1, 2, 1], wspace=0.2, hspace=0.5, **margins)
    handles = {}
    for place, (index, line) in enumerate(lines):
        edges_mm = charts.edges_mm(line.scan)
        panels = [figure.add_subplot(grid[2 * place + side]) for side in range(1 + bool(edges_mm))]
        for name, curve in charts.curves(line).items():
            colour, dash = charts.STYLES[name]
            for panel in panels:
                (handles[name],) = panel.plot(*curve, color=colour, linestyle=_DASHES[dash], linewidth=0.8)
        panels[0].set_title(f"{index}. {line.scan.label}", loc="left", fontsize=7)
        if edges_mm:
            panels[1].set(xlim=(edges_mm[1] - 10, edges_mm[1] + 10), yticks=[])
    figure.legend(handles.values(), handles, loc="upper right", ncols=5, frameon=False, borderpad=0)
    figure.text(0.005, 1 - 3 / height_mm, "Relative signal (%) against position or depth (mm)")
    report.plot(figure)
