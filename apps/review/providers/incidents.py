"""Gives a fault that an incident explains that incident as its cause, so that Today says it once."""

from collections.abc import Iterator
from dataclasses import replace
from typing import cast

from apps.dose_checks.models import DeliveredDose
from apps.review.evidence import Evidence
from apps.review.points import Point
from apps.review.providers import delivered, dosed


def delivered_doses(evidence: Evidence) -> Iterator[Point]:
    """A fraction's dose is an incident's doing if all its beams were given, and incidents explain every finding."""
    for point in dosed.fractions(evidence):
        fraction, said = cast(DeliveredDose, point.subject), delivered.said_of_fields(evidence)
        incidents = [said[pk].incident for pk in fraction.field_ids if pk in said]
        if incidents and (first := incidents[0]) and all(incidents) and not fraction.is_irregular:
            cause = delivered.cause_of(first)
            if point.is_failure:  # counted apart, so that Today can say that the fault mattered
                words = f"{cause.words} It put the delivered dose beyond the action limit."
                cause = replace(cause, key=f"{cause.key}:dose", words=words)
            point = replace(point, cause=cause)
        yield point
