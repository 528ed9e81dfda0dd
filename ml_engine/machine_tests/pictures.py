"""The analysed picture of each test, as WebP."""

import io
import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Rectangle

from ml_engine.delivery.faults import leaf_numbers
from ml_engine.machine_tests.frame import Frame
from ml_engine.machine_tests.leaves import Leaves
from ml_engine.machine_tests.results import PicketFence, VmatTest, WinstonLutz
from ml_engine.machine_tests.verdicts import GAP_SHARE, OFFSET_SHARE, Limits, judge
from ml_engine.machine_tests.vmat import SEGMENT_MM

_SOUND, _FAILED, _MARK = "#1b5fa8", "#d92d20", "#f5b800"
_MOST_LABELS = 12


def _show(axes: Axes, frame: Frame) -> None:
    half_mm, x_mm, y_mm = frame.pixel_mm / 2, frame.x_mm, frame.y_mm
    extent = (x_mm[0] - half_mm, x_mm[-1] + half_mm, y_mm[-1] - half_mm, y_mm[0] + half_mm)
    axes.imshow(frame.values, cmap="gray", extent=extent, vmin=0, vmax=np.percentile(frame.values, 99.5))


def _webp(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="webp", dpi=100, pil_kwargs={"quality": 85, "method": 2})
    return file.getvalue()


def of_fence(fence: PicketFence, frame: Frame, leaves: Leaves, limits: Limits) -> bytes:
    """The fence upright, and beside it each pair's two errors."""
    figure = Figure(figsize=(11, 6.5))
    image, offsets, gaps = figure.subplots(1, 3, sharey=True, width_ratios=[2.4, 1, 1])
    figure.subplots_adjust(0.07, 0.09, 0.98, 0.94, wspace=0.08)
    edges_mm, failed = leaves.layers_mm[0], judge(fence, limits).failed_pairs
    pairs = np.array([one.pair for one in fence.leaves])
    shown = [*pairs, *fence.lost_pairs]
    left_mm, right_mm = fence.pickets_mm[0] - 14, fence.pickets_mm[-1] + 14
    bottom_mm, top_mm = edges_mm[min(shown)] - 5, edges_mm[max(shown) + 1] + 5
    _show(image, frame.within(left_mm, right_mm, bottom_mm, top_mm))
    image.set(
        aspect="auto", xlabel="Along the leaves (mm)", ylabel="Across the leaves (mm)", title=leaves.label
    )
    for pair in failed:
        image.axhspan(edges_mm[pair], edges_mm[pair + 1], fill=False, color=_FAILED, linewidth=1.2)
        if len(failed) <= _MOST_LABELS:
            label, box = f"Pair {leaf_numbers(fence.pairs)[pair]}", {"color": _FAILED, "pad": 1.5}
            at = (0.01, edges_mm[pair : pair + 2].mean())
            image.annotate(
                label, at, xycoords=("axes fraction", "data"), va="center", color="white", bbox=box
            )
    colours = [_FAILED if pair in failed else _SOUND for pair in pairs]
    for axes, title, errors_mm, share in (
        (offsets, "Position", [one.offset_mm for one in fence.leaves], OFFSET_SHARE),
        (gaps, "Gap", [one.gap_mm for one in fence.leaves], GAP_SHARE),
    ):
        widths_mm = np.diff(edges_mm)[pairs]
        axes.hlines(edges_mm[pairs] + widths_mm / 2, 0, errors_mm, colors=colours, linewidths=4)
        for sign in (-1, 1):
            axes.axvline(sign * share * limits.leaf_mm, color=_FAILED, linestyle="--", linewidth=1)
        reach_mm = 1.15 * max(limits.leaf_mm, *np.abs(errors_mm))
        axes.set(title=title, xlabel="Error (mm); fails from the dashes", xlim=(-reach_mm, reach_mm))
        axes.xaxis.label.set_fontsize(9)
    image.set_ylim(bottom_mm, top_mm)
    return _webp(figure)


def of_vmat(test: VmatTest, frame: Frame, limits: Limits) -> bytes:
    figure = Figure(figsize=(11, 6))
    image, bars = figure.subplots(1, 2)
    figure.subplots_adjust(0.05, 0.1, 0.98, 0.94)
    _show(image, frame.moved(-frame.centre_mm))
    image.set(xlabel="Along the leaves (mm)", ylabel="Across the leaves (mm)")
    deviations = [one.deviation_percent for one in test.segments]
    colours = [_FAILED if abs(one) > limits.segment_percent else _SOUND for one in deviations]
    width_mm, length_mm = SEGMENT_MM[0], test.segment_length_mm
    for number, (one, colour) in enumerate(zip(test.segments, colours, strict=True), 1):
        corner_mm = (one.position_mm - width_mm / 2, -length_mm / 2)
        image.add_patch(Rectangle(corner_mm, width_mm, length_mm, fill=False, color=colour, linewidth=1.5))
        image.text(one.position_mm, length_mm / 2 + 3, str(number), ha="center", color=colour)
    numbers = range(1, len(deviations) + 1)
    bars.bar_label(bars.bar(numbers, deviations, color=colours), fmt="%+.2f")
    for sign in (-1, 1):
        bars.axhline(sign * limits.segment_percent, color=_FAILED, linestyle="--", linewidth=1)
    bars.set(xlabel="Segment", ylabel="Deviation from the mean (%)", xticks=numbers)
    return _webp(figure)


def of_ball(test: WinstonLutz, patches: Sequence[Frame], limits: Limits) -> bytes:
    """Each image, with a cross at its field's centre and a ring around the ball."""
    columns = min(len(patches), 4 if len(patches) <= 16 else 6)
    rows = math.ceil(len(patches) / columns)
    side = 11 / max(columns, 4)
    figure = Figure(figsize=(side * columns, (side + 0.5) * rows))
    figure.subplots_adjust(0.01, 0.01, 0.99, 1 - 0.5 / figure.get_figheight(), 0.04, 0.55 / side)
    for place, (image, patch) in enumerate(zip(test.images, patches, strict=True), 1):
        axes, reach_mm = figure.add_subplot(rows, columns, place), 0.7 * patch.x_mm[-1]
        _show(axes, patch.within(-reach_mm, reach_mm, -reach_mm, reach_mm))
        colour = _FAILED if image.distance_mm > limits.isocentre_mm else _SOUND
        axes.plot(0, 0, "+", color=_MARK, markersize=14)
        axes.plot(image.x_mm, image.y_mm, ".", color=colour)
        axes.add_patch(Circle((image.x_mm, image.y_mm), test.ball_diameter_mm / 2, fill=False, color=colour))
        stated = zip(("Gantry", "coll.", "couch"), vars(image.angles).values(), strict=True)
        view = ", ".join(f"{axis} {round(angle) % 360}°" for axis, angle in stated if angle is not None)
        axes.set_title(f"{view or f'Image {place}'}\n{image.distance_mm:.2f} mm", fontsize=9, color=colour)
        axes.set_axis_off()
    return _webp(figure)
