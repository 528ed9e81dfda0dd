"""Chooses which stored beams and fields are worth comparing. The engine weighs the evidence."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import reduce
from operator import or_

from django.db.models import Exists, F, OuterRef, Q, QuerySet, TextField
from django.db.models.fields.json import KeyTextTransform
from django.db.models.functions import Cast
from django.utils import timezone

from apps.deliveries.models import Field, FieldVerdict, Footprint, Link, Probe, Shape
from apps.imaging.models import Patient
from apps.plans.models import Beam, Plan
from ml_engine.delivery.footprint import footprint, probes
from ml_engine.delivery.matching import BeamSignature, FieldSignature, Match, match, mu_slack

# A log that names no patient or plan could be anyone's. It is compared with the plans received or delivered
# this lately, and with older ones only if they have its MU.
CURRENT = timedelta(days=180)
FOOTPRINTS_AT_ONCE = 200


def _beams() -> QuerySet[Beam]:
    return Beam.objects.select_related("plan").defer("signature", "model_input", "complexity")


def beam_of(found: Match[int]) -> Beam | None:
    return None if found.key is None else _beams().get(pk=found.key)


class Matcher:
    """Matches fields, reading each set of candidates once."""

    def __init__(self) -> None:
        self._named: dict[tuple[str, ...], dict[int, BeamSignature]] = {}
        self._beams: dict[int, Beam] = {}
        self._has_footprints = False

    def beam_of(self, found: Match[int]) -> Beam | None:
        """Its plan's other beams are read with it, since their logs come next."""
        if found.key is None:
            return None
        if found.key not in self._beams:
            self._beams |= _beams().filter(plan__beams=found.key).in_bulk()
        return self._beams[found.key]

    @staticmethod
    def _signatures(beams: QuerySet[Beam]) -> dict[int, BeamSignature]:
        # A beam that a re-export under the same UID left as it was is no rival to itself: the newest stands.
        newest = {
            (one.plan_uid, one.patient_id, one.number, one.mu, one.path) if one.plan_uid else pk: (pk, one)
            for pk, one in beams.order_by("pk").values_list("pk", "signature")
        }
        return dict(newest.values())

    def _near(self, field: FieldSignature) -> QuerySet[Beam]:
        """The beams that a field which names nobody could fit, or nearly fit."""
        if not self._has_footprints:
            _add_footprints()
            self._has_footprints = True
        holds_a_probe = reduce(or_, (Q(cells__contains=cells) for cells in probes(field)))
        return Beam.objects.filter(
            pk__in=list(Footprint.objects.filter(holds_a_probe).values_list("pk", flat=True))
        )

    def _of_named(self, uid: str, patients: list[str]) -> dict[int, BeamSignature]:
        if (key := (uid, *patients)) not in self._named:
            plans = Plan.objects.order_by().values_list("pk", flat=True)
            by_uid = plans.filter(uid=uid) if uid else plans.none()
            named = list(plans.filter(patient__key__in=patients).union(by_uid))
            self._named[key] = self._signatures(Beam.objects.filter(plan__in=named))
        return self._named[key]

    def match(
        self, field: FieldSignature, delivered_at: datetime, linked_beam: int | None = None
    ) -> Match[int]:
        uid, parts = field.plan_uid, field.patient_and_plan.split("_")
        # A file name does not say which of its underscores ends the patient's ID.
        possible = [field.patient_id or "_".join(parts[:count]) for count in range(1, len(parts) + 1)]
        patients = sorted({Patient.key_for(identifier) for identifier in possible} - {""})
        if uid or patients:
            return _among(field, delivered_at, self._of_named(uid, patients))
        near = self._near(field)
        beams = self._signatures(_current(near))
        if linked_beam and linked_beam not in beams:
            beams = beams | self._signatures(Beam.objects.filter(pk=linked_beam))
        found = _among(field, delivered_at, beams)
        if found.key is None and field.shaped and (mu := field.mu):
            same_mu = near.filter(mu__range=(mu - mu_slack(mu), mu + mu_slack(mu)))
            if older := {pk: one for pk, one in self._signatures(same_mu).items() if pk not in beams}:
                return _among(field, delivered_at, beams | older)
        return found


def _add_footprints() -> None:
    """They are made when first needed, so a clinic whose logs all name their plans keeps none."""
    lacking = list(Beam.objects.filter(footprint=None).order_by("pk").values_list("pk", flat=True))
    for start in range(0, len(lacking), FOOTPRINTS_AT_ONCE):
        some = Beam.objects.filter(pk__in=lacking[start : start + FOOTPRINTS_AT_ONCE]).order_by("pk")
        Footprint.objects.bulk_create(
            (Footprint(beam_id=pk, cells=footprint(one)) for pk, one in some.values_list("pk", "signature")),
            ignore_conflicts=True,  # another worker may be at it too
        )


def _add_probes(shapes: QuerySet[Shape]) -> None:
    known = Probe.objects.filter(shape=OuterRef("pk"), is_whole=OuterRef("is_whole"))
    Probe.objects.bulk_create(
        Probe(shape=shape, is_whole=shape.is_whole, first_cell=cells[0], cells=cells)
        for shape in shapes.filter(~Exists(known))
        for cells in probes(shape.signature)
    )


def _current(beams: QuerySet[Beam]) -> QuerySet[Beam]:
    since = timezone.now() - CURRENT
    delivered = Field.objects.filter(plan=OuterRef("plan"), delivered_at__gte=since)
    return beams.filter(Q(plan__received_at__gte=since) | Exists(delivered))


def _among(field: FieldSignature, delivered_at: datetime, beams: dict[int, BeamSignature]) -> Match[int]:
    """A verification copy, or a plan made after the delivery, is no rival to a plan that fits."""
    found = match(field, beams)
    if len(found.candidates) < 2:
        return found
    rivals = Beam.objects.filter(pk__in=[pk for pk, _ in found.candidates])
    # A day's grace, since a plan's date has no time zone.
    later = Q(plan__planned_on__gt=delivered_at.date() + timedelta(days=1))
    unlikely = set(rivals.filter(later | Q(plan__is_verification=True)).values_list("pk", flat=True))
    if not unlikely:
        return found
    without = match(field, {pk: beam for pk, beam in beams.items() if pk not in unlikely})
    return without if without.key else found


def _related(plan: Plan, beams: dict[int, BeamSignature]) -> Iterator[int]:
    """The plans whose fields could be this one's."""
    others = Plan.objects.order_by().values_list("pk", flat=True)
    if plan.patient:
        yield from others.filter(patient=plan.patient)
    if plan.uid:
        yield from others.filter(uid=plan.uid)
    anonymous = Shape.objects.filter(plan__patient=None, plan__uid="", plan__merged_into=None)
    if not anonymous.exists():
        return
    _add_probes(anonymous)
    near: set[int] = set()
    for cells in map(footprint, beams.values()):
        held = Probe.objects.filter(first_cell__in=cells, cells__contained_by=cells)
        near.update(held.values_list("shape", flat=True))
    # A file's name can hold the patient, and then a beam's name or MU alone may be enough.
    by_name = anonymous.exclude(signature__patient_and_plan="").values_list("pk", flat=True)
    possible = anonymous.filter(pk__in=near.union(by_name))
    for plan_id, signature in possible.values_list("plan_id", "signature").iterator(2000):
        if match(signature, beams).status != "none":
            yield plan_id


def fields_that_may_deliver(plan: Plan) -> list[int]:
    beams = dict(plan.beams.values_list("pk", "signature"))
    # An anonymous log that joined another patient's plan may fit a copy of that plan just as well.
    copies = Beam.objects.filter(mu__in=list(plan.beams.values_list("mu", flat=True)))
    fields = Field.objects.filter(settled=False, cut_short=False).exclude(plan=plan).order_by()
    fields = fields.alias(named_uid=Cast(KeyTextTransform("plan_uid", "detail__signature"), TextField()))
    beyond_doubt = Q(link=Link.LINKED, verdict=FieldVerdict.CLEAN, named_uid=F("plan__uid")) & ~Q(
        plan__uid=""
    )
    in_question = [
        fields.filter(plan__in=set(_related(plan, beams))).exclude(beyond_doubt),
        fields.filter(beam__in=copies, log__format="trf"),
    ]
    # Comparing with this plan alone spares comparing every anonymous log with every current plan again.
    return sorted(
        {
            pk
            for some in in_question
            for pk, signature in some.values_list("pk", "detail__signature").iterator(2000)
            if match(signature, beams).status != "none"
        }
    )
