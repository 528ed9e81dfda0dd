"""What the images of machine tests show and measure. Lengths are in the isocentre's plane.

Nothing here is judged: ``verdicts`` holds these values against limits.
"""

from dataclasses import dataclass
from typing import Literal

Test = Literal["picket_fence", "dose_rate_gantry_speed", "leaf_speed", "winston_lutz"]
# "unclear" may be a test, and is for a person to name. "other" is none, such as a patient's image.
Content = Literal[Test, "open_field", "unclear", "other"]

TESTS: dict[Test, str] = {
    "picket_fence": "Picket fence",
    "dose_rate_gantry_speed": "Dose rate and gantry speed",
    "leaf_speed": "Leaf speed",
    "winston_lutz": "Winston-Lutz",
}
SEGMENTS: dict[Test, int] = {"dose_rate_gantry_speed": 7, "leaf_speed": 4}


@dataclass(frozen=True, kw_only=True)
class Angles:
    """IEC 61217, and None where nothing states one."""

    gantry_deg: float | None = None
    collimator_deg: float | None = None
    couch_deg: float | None = None


@dataclass(frozen=True, kw_only=True)
class ImageHeader:
    """What an RT Image says of itself. Text that it lacks is empty."""

    uid: str = ""
    label: str = ""
    taken_at: str = ""  # ISO 8601, in the linac's own time
    machine_name: str = ""
    station_name: str = ""
    serial_number: str = ""
    manufacturer: str = ""
    patient_identifier: str = ""
    plan_uid: str = ""
    beam_number: int | None = None
    angles: Angles = Angles()
    energy: str = ""  # such as "6X"
    source_distance_mm: float | None = None
    y_jaws_mm: tuple[float, float] | None = None
    states_position: bool = False  # whether it says where the panel was, which is otherwise taken as centred
    is_dose: bool = False  # whether portal dosimetry could use it too
    ruled_out: str = ""  # why it cannot be a machine test, if the header shows that

    def is_same_field(self, other: "ImageHeader") -> bool:
        """Whether both are images of one planned field, as far as they say."""
        if self.plan_uid and other.plan_uid and None not in (self.beam_number, other.beam_number):
            return (self.plan_uid, self.beam_number) == (other.plan_uid, other.beam_number)
        return (self.patient_identifier, self.label) == (other.patient_identifier, other.label)


@dataclass(frozen=True, kw_only=True)
class SortedImage:
    """What one image shows. It holds all that grouping needs, so the file is not opened again for that."""

    content: Content
    reason: str  # a sentence
    header: ImageHeader
    may_be_faulty: bool = False  # it is unclear in the way that a fence or a VMAT test of faulty leaves is
    fingerprint: str = ""  # the same for the same pixels under another UID
    field_mm: tuple[float, float, float, float] | None = None  # the lit area's left, right, bottom and top


@dataclass(frozen=True, kw_only=True)
class LeafPair:
    """One pair of a picket fence, against the other pairs. Values are means over the pickets unless named worst."""

    pair: int  # from 0 in DICOM's order, layer after layer, as ``delivery.faults.Part`` counts
    number: int  # the vendor's, as ``delivery.faults.leaf_numbers`` gives it
    offset_mm: float  # of the gap's centre, positive towards X2
    gap_mm: float  # positive is too wide
    x1_mm: float  # each leaf's own error, signed as in ``LeafErrors.mean_mm``: positive is further retracted
    x2_mm: float
    worst_offset_mm: float  # at the picket where it is largest, with its sign
    worst_gap_mm: float


@dataclass(frozen=True, kw_only=True)
class PicketFence:
    test: Literal["picket_fence"] = "picket_fence"
    mlc: str  # a key of ``delivery.mlc.MLCS``, or "" for the plan's own leaves
    pairs: int  # in the whole MLC, as ``delivery.faults.leaf_name`` takes it
    angles: Angles
    leaves: tuple[LeafPair, ...]  # the pairs that were measured
    # False where the image does not show which end pair 1 is at. The numbers may then be mirrored.
    is_numbering_known: bool
    pickets_mm: tuple[float, ...]  # along the leaves' travel, from the beam's axis as the image states it
    picket_errors_mm: tuple[float, ...]  # each whole picket against the plan's spacing, or else an even one
    picket_width_mm: float  # at half height, and so wider than the gap
    max_offset_mm: float  # these two are unsigned
    max_gap_mm: float
    lost_pairs: tuple[int, ...] = ()  # inside the fence, but with a picket missing or far out of place
    picket_gaps_mm: tuple[float, ...] = ()  # how much wider each whole picket is than the others
    doubts: tuple[str, ...] = ()  # sentences on why it cannot pass, whatever it reads
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Segment:
    position_mm: float  # along the leaves' travel, from the field's centre
    ratio_percent: float  # of the open field, each image scaled to its own brightest
    deviation_percent: float  # from the mean of all segments


@dataclass(frozen=True, kw_only=True)
class VmatTest:
    test: Literal["dose_rate_gantry_speed", "leaf_speed"]
    segments: tuple[Segment, ...]
    mean_deviation_percent: float  # these two are unsigned
    max_deviation_percent: float
    segment_length_mm: float = 100.0
    doubts: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class BallImage:
    """The ball from the field's centre, as seen from the source: x to the right and y towards the gantry."""

    angles: Angles
    x_mm: float
    y_mm: float
    distance_mm: float


@dataclass(frozen=True, kw_only=True)
class WinstonLutz:
    test: Literal["winston_lutz"] = "winston_lutz"
    images: tuple[BallImage, ...]
    ball_diameter_mm: float
    max_distance_mm: float  # the largest of the images
    ball_offset_mm: float | None  # in 3D from the radiation isocentre; None without the angles for it
    ball_position_mm: tuple[float, float, float] | None  # IEC fixed: right, towards the gantry, up
    gantry_isocentre_mm: float | None  # diameters; None where that axis did not turn
    collimator_isocentre_mm: float | None
    couch_isocentre_mm: float | None
    doubts: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


Measured = PicketFence | VmatTest | WinstonLutz


@dataclass(frozen=True)
class Analysis:
    measured: Measured
    picture: bytes  # WebP


@dataclass(frozen=True, kw_only=True)
class CheckReading:
    """One line of a Machine Performance Check."""

    name: str  # Varian's path, such as "BeamGroup/BeamOutputChange"
    label: str  # such as "Beam output change"
    kind: Literal["output", "leaf", "isocentre", "other"]
    value: float
    unit: str
    threshold: float
    passed: bool  # by Varian's threshold and verdict; both must agree for a pass
    bank: int | None = None  # of a leaf or bank: 0 for DICOM's X1 (Varian's B) and 1 for X2 (A)
    leaf: int | None = None  # Varian's number, from 1


@dataclass(frozen=True, kw_only=True)
class PerformanceCheck:
    """Varian's Machine Performance Check of one energy. What the folder's name does not give is empty."""

    serial_number: str
    taken_at: str  # ISO 8601, in the linac's own time
    template: str  # such as "BeamCheck" or "GeometryCheck"
    energy: str  # as plans name it: "6X", "10FFF", "6E"
    readings: tuple[CheckReading, ...]

    @property
    def output_percent(self) -> float | None:
        """The change from the check's own baseline."""
        return next((one.value for one in self.readings if one.kind == "output"), None)

    @property
    def passed(self) -> bool:
        return all(one.passed for one in self.readings)
