"""A picket fence beside the linac's logs. A log holds what the encoders read, and a fence where the leaves stood."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np

from apps.deliveries.models import LEAF_STATISTICS, leaves_mm
from apps.deliveries.selectors import fields
from apps.machine_qa.models import Result
from ml_engine.delivery.faults import bank_names
from ml_engine.machine_tests.results import LeafPair, PicketFence
from ml_engine.trends.leaves import OWN_OFFSET, summarise_day

MOST_FIELDS = 20
LOOK_BACK = timedelta(days=7)
OWN_LOG_WITHIN = timedelta(minutes=5)  # the fence's own log may be timed after its image
PARTED_MM = 0.3  # sound leaves read up to 0.2 mm in a fence
MEAN, RMS = (LEAF_STATISTICS.index(name) for name in ("mean_mm", "rms_mm"))


@dataclass(frozen=True)
class PairBesideLogs:
    fence: LeafPair
    is_failed: bool
    logs_x1_mm: float | None = None  # signed as the fence's; None where no log shows the pair
    logs_x2_mm: float | None = None

    @property
    def have_parted(self) -> bool:
        """In the pair's position or in its gap, which are what a fence measures."""
        if self.logs_x1_mm is None or self.logs_x2_mm is None:
            return False
        x1_mm, x2_mm = self.fence.x1_mm - self.logs_x1_mm, self.fence.x2_mm - self.logs_x2_mm
        return max(abs(x2_mm - x1_mm) / 2, abs(x1_mm + x2_mm)) >= PARTED_MM

    @property
    def words(self) -> str:
        if self.logs_x1_mm is None:
            return "No log shows this pair."
        if self.have_parted:
            return "The logs and the fence part: suspect the encoder, its calibration or backlash."
        return "The logs show the same: suspect the drive." if self.is_failed else "They agree."


@dataclass(frozen=True)
class BesideLogs:
    pairs: list[PairBesideLogs]
    times: list[datetime]  # of the fields whose logs were used, the latest first
    banks: tuple[str, ...]  # the vendor's names of X1 and X2

    @property
    def notable(self) -> list[PairBesideLogs]:
        return [one for one in self.pairs if one.is_failed or one.have_parted]


def beside_logs(result: Result, fence: PicketFence) -> BesideLogs:
    """Each leaf is set against its bank, in the logs as in the fence. Later logs may be from after a repair."""
    period = (result.taken_at - LOOK_BACK, result.taken_at + OWN_LOG_WITHIN)
    delivered = fields().filter(machine=result.machine_id, delivered_at__range=period, whole=True)
    latest = delivered.order_by("-delivered_at").values_list("delivered_at", "detail__leaf_errors")
    logs = [(at, leaves_mm(stored)) for at, stored in latest[:MOST_FIELDS] if stored]
    logs = [one for one in logs if fence.is_numbering_known and one[1].shape[-1] == fence.pairs]
    logged_mm = np.full((2, fence.pairs), np.nan)
    if logs:
        errors_mm = np.stack([errors_mm for _, errors_mm in logs], axis=1)
        logged_mm = summarise_day(errors_mm[MEAN], errors_mm[RMS])[OWN_OFFSET]
    pairs = [
        PairBesideLogs(
            one,
            one.pair in result.failed_pairs,
            *(logged_mm[:, one.pair].tolist() if np.isfinite(logged_mm[:, one.pair]).all() else ()),
        )
        for one in fence.leaves
    ]
    return BesideLogs(pairs, [at for at, _ in logs], tuple(bank_names(fence.pairs)))
