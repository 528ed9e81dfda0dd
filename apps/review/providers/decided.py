"""What earlier orders and decisions still ask for."""

from collections.abc import Iterator

from apps.review.evidence import Evidence
from apps.review.models import Kind, Status
from apps.review.points import FIRST, Point


def replanned(evidence: Evidence) -> Iterator[Point]:
    first = next((step for step in evidence.steps if step.kind == Kind.REPLAN), None)
    if first and evidence.replan and (field := evidence.delivered_since(first.at)):
        words, page = "It was delivered after it was sent for replanning.", field.get_absolute_url()
        yield Point(f"after_replan:{field.pk}", Status.DELIVERY_FAULT, words, field.label, page, -2)


def ordered(evidence: Evidence) -> Iterator[Point]:
    if order := evidence.open_order:
        words = f"{order.user} ordered a measurement. {order.text}".strip()
        lacking = evidence.still_to_measure(order) or []
        if 0 < len(lacking) < len(evidence.slots):
            words += f" Still to measure: {', '.join(lacking)}."
        yield Point(f"order:{order.pk}", Status.MEASURE, words, urgency=FIRST)
