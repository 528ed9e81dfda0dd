"""What the figures of sound deliveries come to in the real, public logs that the readers were checked on."""

from dataclasses import dataclass

Range = tuple[float, float]


@dataclass(frozen=True)
class Reference:
    fields: int
    ranges: dict[str, Range]  # least and most, by the figure's name in a FieldSummary; of jaws, the worst


SOUND_LOGS = {
    "trajectory": Reference(
        41,
        {
            "mu_error_percent": (-0.014, 0.086),
            "part_gamma": (100, 100),
            "leaf_rms_mm": (0.008, 0.061),
            "leaf_p95_mm": (0.008, 0.092),
            "gantry_error_deg": (0, 0.071),
            "collimator_error_deg": (0, 0.005),
            "couch_error_deg": (0, 0.021),
            "jaw_errors_mm": (0, 0.004),
            "holds": (0, 0),
        },
    ),
    "trf": Reference(
        13,
        {
            "mu_error_percent": (0, 0),
            "part_gamma": (100, 100),
            "leaf_rms_mm": (0.099, 0.547),
            "leaf_p95_mm": (0.1, 1.3),
            "gantry_error_deg": (0, 0.242),
            "collimator_error_deg": (0, 0),
            "jaw_errors_mm": (0.02, 0.636),
            "holds": (0, 0),
        },
    ),
    "dynalog": Reference(
        4,
        {
            "part_gamma": (100, 100),
            "leaf_rms_mm": (0.036, 1.101),
            "leaf_p95_mm": (0.059, 1.902),
            "holds": (0, 1),
        },
    ),
}
