from typing import Any

from apps.measurements.services import relinking


def relink_results(plan_ids: list[int], **_: Any) -> None:
    relinking.follow_plans(plan_ids)
