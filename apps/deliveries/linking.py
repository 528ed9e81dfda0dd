"""Chooses which stored beams and fields are worth comparing. The engine weighs the evidence."""

from datetime import datetime, timedelta, tzinfo
from functools import cached_property

from django.db.models import Q, QuerySet
from django.utils import timezone

from apps.deliveries.models import Field, Link, Verdict
from apps.plans.models import Beam, Patient, Plan
from ml_engine.delivery import model
from ml_engine.delivery.matching import Match, Signature, match

# A log that names no patient or plan could be anyone's, so it is compared with current plans only.
CURRENT = timedelta(days=180)


Identity = tuple[str, str, str, str]  # patient ID, patient name, plan UID, plan label


def identity_of(read: model.Log, delivered_at: datetime, zone: tzinfo) -> Identity:
    unnamed = (
        "Unnamed plan"
        if read.patient_id or read.plan_uid
        else f"Unidentified, {delivered_at.astimezone(zone):%Y-%m-%d}"
    )
    return (
        read.patient_id,
        read.patient_name,
        read.plan_uid,
        read.plan_name or read.patient_and_plan or unnamed,
    )


def beam_of(found: Match[int]) -> Beam | None:
    if found.key is None:
        return None
    return (
        Beam.objects.select_related("plan").defer("signature", "model_input", "complexity").get(pk=found.key)
    )


class Matcher:
    """Matches fields, reading each set of candidates once."""

    def __init__(self) -> None:
        self._named: dict[tuple[str, ...], dict[int, Signature]] = {}

    @staticmethod
    def _signatures(plans: QuerySet[Plan] | list[int]) -> dict[int, Signature]:
        # A beam that a re-export under the same UID left as it was is no rival to itself: the newest stands.
        beams = Beam.objects.filter(plan__in=plans).order_by("pk").values_list("pk", "signature")
        newest = {
            tuple(signature.items()) if signature["plan_uid"] else pk: (pk, signature)
            for pk, signature in beams
        }
        return dict(newest.values())

    @cached_property
    def _current(self) -> dict[int, Signature]:
        return self._signatures(Plan.objects.filter(received_at__gte=timezone.now() - CURRENT))

    def match(self, field: Signature) -> Match[int]:
        uid, parts = field["plan_uid"], field["patient_and_plan"].split("_")
        # A file name does not say which of its underscores ends the patient's ID.
        possible = [field["patient_id"] or "_".join(parts[:count]) for count in range(1, len(parts) + 1)]
        patients = sorted({Patient.key_for(identifier) for identifier in possible} - {""})
        if not uid and not patients:
            return match(field, self._current)
        if (key := (uid, *patients)) not in self._named:
            plans = Plan.objects.order_by().values_list("pk", flat=True)
            by_uid = plans.filter(uid=uid) if uid else plans.none()
            self._named[key] = self._signatures(list(plans.filter(patient__key__in=patients).union(by_uid)))
        return match(field, self._named[key])


def fields_that_may_deliver(plan: Plan) -> list[int]:
    unnamed = Q(patient=None, uid="", received_at__gte=timezone.now() - CURRENT)
    named = Q(patient=plan.patient) if plan.patient else Q(pk__in=[])
    related = Plan.objects.filter(unnamed | named | (Q(uid=plan.uid) if plan.uid else Q(pk__in=[]))).exclude(
        pk=plan.pk
    )
    fields = Field.objects.filter(
        plan__in=list(related.values_list("pk", flat=True)), settled=False, cut_short=False
    )
    # A linked field may have delivered this if it has findings, or if it names this and joined a look-alike.
    in_question = ~Q(link=Link.LINKED, verdict=Verdict.CLEAN)
    if plan.uid:
        in_question |= Q(detail__signature__plan_uid=plan.uid) & ~Q(plan__uid=plan.uid)
    # Comparing with this plan alone spares comparing every nameless log with every current plan again.
    beams = dict(plan.beams.values_list("pk", "signature"))
    signatures = fields.filter(in_question).order_by().values_list("pk", "detail__signature")
    return [pk for pk, signature in signatures.iterator(2000) if match(signature, beams).status != "none"]
