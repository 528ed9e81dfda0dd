"""A set as a physicist sees it: each scan against its reference and baseline, and what stands in the way."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

from apps.registry.models import ModelVersion
from apps.registry.scopes import Use
from apps.registry.selectors import is_doubted_for
from apps.scans import selectors
from apps.scans.models import FactorTable, Scan, ScanFile, ScanSet
from ml_engine.errors import InputError
from ml_engine.formats.scans import model as engine
from ml_engine.formats.scans import write_scans
from ml_engine.profiles import compare
from ml_engine.profiles.detectors import find_detector, names_a_model
from ml_engine.profiles.preparation import find_parts
from ml_engine.profiles.results import Metrics, ProfileMetrics

_ASKED = {
    "axis": "axis",
    "radiation": "kind of radiation",
    "energy": "energy",
    "field_mm": "field size",
    "depth_mm": "depth",
    "ssd_mm": "SSD",
}
REFERENCES = (engine.DIAMOND, engine.DIODE)


def _setup(row: Scan) -> tuple[Any, ...] | None:
    """Equal for scans of the same line through the same beam; None if that cannot be known."""
    scan = row.measured
    if None in (scan.axis, scan.energy, scan.field_mm) or (
        scan.kind == engine.PROFILE and scan.depth_mm is None
    ):
        return None
    fff = bool(scan.fff) or (isinstance(row.metrics, ProfileMetrics) and row.metrics.shape == "FFF")
    beam = (
        scan.energy,
        scan.radiation == engine.ELECTRONS,
        fff,
        scan.field_mm,
        scan.wedge_deg,
        scan.accessories,
    )
    special = None if scan.w2cad_type in engine.PLAIN_W2CAD_TYPES else scan.w2cad_type
    return *beam, scan.wedged, scan.field_shape, scan.turned, special, scan.medium, scan.axis, scan.fan_line


def _same_place(a: engine.BeamScan, b: engine.BeamScan) -> bool:
    """Whether two scans of one set-up lie on the same line. What only one of them states does not part them."""
    places = [
        (one.depth_mm or 0, one.offset_mm, one.offset_inline_mm, *one.field_centre_mm, one.angle_deg)
        for one in (a, b)
    ]
    return (
        all(abs(first - second) <= 1 for first, second in zip(*places, strict=True))
        and (a.ssd_mm is None or b.ssd_mm is None or abs(a.ssd_mm - b.ssd_mm) <= 2)
        and (None in (a.wedge_direction, b.wedge_direction) or a.wedge_direction == b.wedge_direction)
        and (
            a.collimator_deg is None
            or b.collimator_deg is None
            or (a.collimator_deg - b.collimator_deg + 1) % 180 <= 2
        )
    )


def _is_sound(row: Scan) -> bool:
    """Whether a scan is known to be as today's reader gives it."""
    return row.file.differences == []


def matcher(candidates: list[Scan]) -> Callable[[Scan], Scan | None]:
    """A function that finds a scan's counterpart among these. Of several, it takes the last with metrics."""
    by_setup = defaultdict(list)
    for candidate in sorted(candidates, key=lambda row: row.judged_metrics is not None):
        by_setup[_setup(candidate)].append(candidate)
    by_setup.pop(None, None)

    def match(row: Scan) -> Scan | None:
        others = reversed(by_setup.get(_setup(row), ()))
        return next(
            (one for one in others if one.pk != row.pk and _same_place(one.measured, row.measured)), None
        )

    return match


@dataclass
class ReviewedScan:
    """One scan with its comparisons, which are worked out when first asked for."""

    scan: Scan
    reference: Scan | None
    baseline: Scan | None
    tolerances: compare.Tolerances | None  # None when the set has nothing to be compared with

    def _agreement(self, scan: engine.BeamScan) -> compare.ProfileAgreement | None:
        if not (self.reference and self.reference.metrics and self.scan.metrics):
            return None
        try:
            return compare.agreement(self.reference.measured, scan)
        except InputError:
            return None

    @cached_property
    def before(self) -> compare.ProfileAgreement | None:
        """The measured curve's agreement with the reference detector's."""
        return self._agreement(self.scan.measured)

    @cached_property
    def after(self) -> compare.ProfileAgreement | None:
        """The corrected curve's agreement with the reference detector's."""
        return self._agreement(self.scan.corrected) if self.scan.corrected else None

    @cached_property
    def _deviations(self) -> compare.Deviations | str:
        if not self.baseline:
            return "no scan has the same set-up" if _setup(self.scan) else "its set-up is not fully known"
        try:
            return compare.deviations(self.baseline.judged, self.scan.judged)
        except InputError as error:
            return str(error)

    @property
    def deviations(self) -> compare.Deviations | None:
        return None if isinstance(self._deviations, str) else self._deviations

    @property
    def verdict(self) -> tuple[str, str]:
        """The result of the comparison with the baseline, as words and their tone."""
        if not self.deviations or not self.tolerances:
            return "Not compared", "unknown"
        regions = self.deviations.exceeded(self.tolerances)
        return (f"Outside: {', '.join(regions)}", "bad") if regions else ("Within", "good")

    @property
    def curves(self) -> str:
        """Which of the two compared curves are corrected, since the blur alone makes them differ."""
        if not self.baseline or not (self.scan.unprepared.corrected or self.baseline.unprepared.corrected):
            return ""
        if self.scan.unprepared.corrected and self.baseline.unprepared.corrected:
            return "Both"
        return "This one" if self.scan.unprepared.corrected else "The other"

    @property
    def why_not_compared(self) -> str:
        return self._deviations if isinstance(self._deviations, str) else ""

    @property
    def state(self) -> tuple[str, str]:
        """Whether the scan was corrected, as words and their tone."""
        if self.scan.current and self.scan.file.differences:
            return "File read differently", "bad"
        if not self.scan.correction:
            return "Waiting", "unknown"
        if self.scan.is_corrected:
            return "Corrected", "info"
        return (
            ("Corrected elsewhere", "info") if self.scan.measured.corrected else ("Not corrected", "neutral")
        )

    @property
    def penumbra_before_mm(self) -> float | None:
        return _penumbra_mm(self.scan.metrics)

    @property
    def penumbra_after_mm(self) -> float | None:
        return _penumbra_mm(self.scan.unprepared_metrics) if self.scan.is_corrected else None


def _penumbra_mm(metrics: Metrics | None) -> float | None:
    return metrics.penumbra_mm if isinstance(metrics, ProfileMetrics) else None


class SetReview:
    """A scan set with its comparisons, its open questions and whatever blocks its acceptance."""

    def __init__(self, scan_set: ScanSet) -> None:
        self.scan_set, self.scans = scan_set, selectors.prepared_scans(scan_set)
        self.tolerances = compare.Tolerances(
            scan_set.high_dose_percent, scan_set.penumbra_mm, scan_set.tail_percent
        )
        catalogue = selectors.catalogue()
        self.detector_called = cache(lambda name: find_detector(name, catalogue))
        references = [
            row for row in selectors.scans_of(scan_set.reference) if self.kind_of(row) in REFERENCES
        ]
        self._reference_of = matcher([row for row in references if row.measured.kind == engine.PROFILE])
        self._baseline_of = matcher(selectors.prepared_scans(scan_set.baseline))

    def kind_of(self, row: Scan) -> str | None:
        known = self.detector_called(row.measured.detector)
        return row.measured.detector_class or (known.kind if known else None)

    def line(self, row: Scan) -> ReviewedScan:
        reference = self._reference_of(row) if self.kind_of(row) not in REFERENCES else None
        return ReviewedScan(
            row, reference, self._baseline_of(row), self.tolerances if self.scan_set.baseline else None
        )

    @cached_property
    def lines(self) -> list[ReviewedScan]:
        return [self.line(row) for row in self.scans]

    @cached_property
    def files(self) -> list[ScanFile]:
        return list(self.scan_set.files.all())

    @cached_property
    def factor_tables(self) -> list[FactorTable]:
        return selectors.output_factors(self.scan_set)

    @property
    def prepared(self) -> int:
        return sum(bool(row.prepared_id) for row in self.scans)

    @cached_property
    def unjoined(self) -> int:
        """How many depth doses are in parts that could be joined."""
        return len(find_parts([row.final for row in self.scans if row.facts.kind == engine.DEPTH_DOSE]))

    @cached_property
    def models(self) -> list[ModelVersion]:
        used = (row.correction.model for row in self.scans if row.correction and row.is_corrected)
        return list(dict.fromkeys(filter(None, used)))

    def _may_be_blurred(self, row: Scan) -> bool:
        measured = self.scan_set.source == ScanSet.Source.MEASURED and not row.measured.corrected
        return (
            measured and row.measured.kind == engine.PROFILE and self.kind_of(row) in (None, engine.CHAMBER)
        )

    def _has_unknown_detector(self, row: Scan) -> bool:
        return self._may_be_blurred(row) and not self.detector_called(row.measured.detector)

    @cached_property
    def unknown_detectors(self) -> list[tuple[ScanFile, str | None]]:
        """Each file with a model that it names and the catalogue lacks."""
        rows = (
            row
            for row in self.scans
            if self._has_unknown_detector(row) and names_a_model(row.measured.detector)
        )
        return list(dict.fromkeys((row.file, row.measured.detector) for row in rows))

    @cached_property
    def questions(self) -> list[tuple[ScanFile, str]]:
        """What each file does not say."""
        unsaid: dict[int, dict[str, None]] = {file.pk: dict.fromkeys(file.needs) for file in self.files}
        for row in self.scans:
            scan, words = row.measured, unsaid[row.file_id]
            if self._has_unknown_detector(row) and not names_a_model(scan.detector):
                words["detector model"] = None
            if scan.wedged and scan.kind == engine.PROFILE and not (scan.wedge_direction or scan.w2cad_type):
                words["wedge's direction"] = None
            for name, word in _ASKED.items():
                if getattr(scan, name) is None and (name != "depth_mm" or scan.kind == engine.PROFILE):
                    words[word] = None
            if not scan.measured_at and self.scan_set.source == ScanSet.Source.MEASURED:
                words["date"] = None
        return [(file, ", ".join(unsaid[file.pk])) for file in self.files if unsaid[file.pk]]

    @cached_property
    def blockers(self) -> list[str]:
        """Why the set can be neither accepted nor exported."""
        job = self.scan_set.job
        reasons = {
            "A file cannot be read until its unit or axis is given.": any(file.needs for file in self.files),
            "A file is now read differently. Take its new reading, or withdraw it.": any(
                file.differences for file in self.files
            ),
            "An earlier release read a file of this set, and its original could not be fetched to check that.": any(
                file.differences is None for file in self.files
            ),
            "The set holds no scans.": not self.scans,
            "Scans are waiting to be corrected.": any(not row.correction for row in self.scans)
            or (job is not None and job.state != job.State.DONE),
            "A model that corrected these scans was suspended. Correct them again.": any(
                is_doubted_for(version, Use(machine=self.scan_set.machine_id)) for version in self.models
            ),
        }
        return [reason for reason, applies in reasons.items() if applies]

    @cached_property
    def concerns(self) -> list[str]:
        """What an acceptance has to give a reason for."""
        tones = Counter(line.verdict[1] for line in self.lines if line.tolerances)
        blurred = [
            row for row in self.scans if row.correction and not row.is_corrected and self._may_be_blurred(row)
        ]
        counts = {
            f"outside the tolerances against “{self.scan_set.baseline}”": tones["bad"],
            f"not compared with “{self.scan_set.baseline}”": tones["unknown"],
            "not corrected, though a chamber may have blurred them": len(blurred),
            "compared with a scan whose file is now read differently": sum(
                any(one and not _is_sound(one) for one in (line.baseline, line.reference))
                for line in self.lines
            ),
            "with stray readings": sum(
                bool(row.metrics and row.metrics.stray_readings) for row in self.scans
            ),
            "without metrics": sum(not row.final_metrics for row in self.scans),
            "with a preparation that can no longer be done": selectors.steps_of(self.scan_set)
            .exclude(problem="")
            .values("scan")
            .distinct()
            .count(),
        }
        return [f"{count} of {len(self.scans)} scans {what}." for what, count in counts.items() if count]

    def pairs(self, detector: str) -> list[list[int]]:
        """The chamber's raw scans, each with its reference."""
        return [
            [line.scan.pk, line.reference.pk]
            for line in self.lines
            if line.reference
            and getattr(self.detector_called(line.scan.measured.detector), "name", None) == detector
            and line.scan.measured.axis != engine.DIAGONAL
            and line.scan.measured.radiation != engine.ELECTRONS
            and line.scan.measured.medium == engine.WATER
            and not (line.scan.measured.turned or line.scan.measured.accessories)
            and all(
                _is_sound(one) and not (one.measured.processing or one.measured.corrected)
                for one in (line.scan, line.reference)
            )
        ]

    def export(self, export: str, content: str, beam: str) -> bytes:
        """Write the chosen scans in an export format. Raises InputError if the set has a blocker."""
        if self.blockers:
            raise InputError(self.blockers[0])
        wanted: dict[str, Callable[[engine.BeamScan], bool]] = {
            "corrected": lambda scan: bool(scan.corrected),
            "profiles": lambda scan: scan.kind == engine.PROFILE,
            "depth": lambda scan: scan.kind == engine.DEPTH_DOSE,
            "whole": lambda scan: scan.kind == engine.DEPTH_DOSE and scan.passes_maximum,
            "all": lambda scan: True,
        }
        curves = (row.final for row in self.scans)
        scans = [scan for scan in curves if wanted[content](scan) and beam in ("", scan.beam)]
        status = self.scan_set.status.lower()
        return write_scans(
            [replace(s, corrected=s.corrected and f"{s.corrected}; set {status}") for s in scans], export
        )
