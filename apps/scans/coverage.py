"""A beam's scans as a grid of field size by depth, which shows what has not been scanned."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from apps.scans.choosing import field_name
from apps.scans.models import FactorTable, Scan
from ml_engine.formats.scans.model import CROSSLINE, DEPTH_DOSE, ELECTRONS, INLINE, WATER, BeamScan
from ml_engine.profiles.results import DepthDoseMetrics

MAX_ROWS, MAX_DEPTHS = 60, 12
MISSING = ("Missing", "warn")


@dataclass(frozen=True)
class Cell:
    words: str
    tone: str
    scan: Scan | None = None  # the first that it stands for


@dataclass(frozen=True)
class GridRow:
    name: str
    cells: list[Cell]


@dataclass(frozen=True)
class Coverage:
    headings: list[str]
    rows: list[GridRow]
    axes: list[str]  # along which each profile is expected
    left_out: int  # scans that have no place in it

    @property
    def gaps(self) -> int:
        return sum(cell.tone == MISSING[1] for row in self.rows for cell in row.cells)


def _is_placed(scan: BeamScan) -> bool:
    on_axis = max(abs(scan.offset_mm), abs(scan.offset_inline_mm)) < 1 and not any(scan.field_centre_mm)
    on_grid = scan.kind == DEPTH_DOSE or (scan.axis in (CROSSLINE, INLINE) and scan.depth_mm is not None)
    return bool(scan.field_mm) and scan.medium == WATER and on_axis and on_grid


def coverage(rows: Sequence[Scan], tables: Sequence[FactorTable]) -> Coverage | None:
    """The grid of one beam. Each field is expected to have what any other field has, and a depth dose."""
    placed = [row for row in rows if _is_placed(row.measured)]
    if not placed:
        return None
    profiles = [row.facts for row in placed if row.facts.kind != DEPTH_DOSE]
    commonest = Counter(round(facts.depth_mm or 0) for facts in profiles).most_common(MAX_DEPTHS)
    depths_mm = sorted(depth_mm for depth_mm, _ in commonest)
    axes = [axis for axis in (CROSSLINE, INLINE) if any(facts.axis == axis for facts in profiles)]
    has_several_ssds = len({round(row.facts.ssd_mm) for row in placed if row.facts.ssd_mm}) > 1

    by_field: dict[tuple[str, tuple[float, float]], dict[int | None, list[Scan]]] = {}
    for row in placed:
        scan = row.measured
        ssd = f"SSD {scan.ssd_mm:.0f} mm" if has_several_ssds and scan.ssd_mm else ""
        set_up = ", ".join(filter(None, [scan.wedge_name, *scan.accessories, ssd]))
        own = by_field.setdefault((set_up, scan.field_mm or (0, 0)), defaultdict(list))
        own[None if scan.depth_mm is None else round(scan.depth_mm)].append(row)

    grid, shown = [], 0
    has_factors = placed[0].facts.radiation != ELECTRONS
    factors = [table.factors for table in sorted(tables, key=lambda one: one.kind != one.Kind.TOTAL)]
    for (set_up, field_mm), own in sorted(by_field.items())[:MAX_ROWS]:
        is_open = not any(row.measured.wedged or row.facts.accessories for row in next(iter(own.values())))
        cells = [_depth_dose(own[None]), *(_profiles(own[depth_mm], axes) for depth_mm in depths_mm)]
        if has_factors:
            cells.append(_factor(factors, field_mm) if is_open else Cell("", "neutral"))
        grid.append(GridRow(", ".join(filter(None, [field_name(field_mm), set_up])), cells))
        shown += sum(len(own[depth_mm]) for depth_mm in (None, *depths_mm))
    headings = ["Depth dose", *(f"{depth_mm} mm" for depth_mm in depths_mm), *["Output factor"] * has_factors]
    return Coverage(headings, grid, axes, len(rows) - shown)


def _depth_dose(rows: list[Scan]) -> Cell:
    for row in rows:
        found = row.final_metrics
        if isinstance(found, DepthDoseMetrics) and (found.pdd_200_percent or found.r50_mm):
            return Cell("Whole", "good", row)
    return Cell("Partial", MISSING[1], rows[0]) if rows else Cell(*MISSING)


def _profiles(rows: list[Scan], axes: list[str]) -> Cell:
    if not rows:
        return Cell(*MISSING)
    whole = {row.facts.axis for row in rows if row.final_metrics}
    if lacking := [axis for axis in axes if axis not in whole]:
        return Cell(f"No {lacking[0]}" if whole else "Partial", MISSING[1], rows[0])
    return Cell("Both" if len(axes) > 1 else axes[0].capitalize(), "good", rows[0])


def _factor(factors: list[dict[tuple[float, float], float]], field_mm: tuple[float, float]) -> Cell:
    found = next((table[field_mm] for table in factors if field_mm in table), None)
    return Cell(*MISSING) if found is None else Cell(f"{found:.3f}", "good")
