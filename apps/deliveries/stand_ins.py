"""Gathers fields that have no beam under stand-ins, and follows them when they leave. Hold the LINKING lock."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, tzinfo

from django.db.models import Q, QuerySet

from apps.deliveries import selectors
from apps.deliveries.analysis import Rows
from apps.deliveries.fractions import NEW_FRACTION_AFTER
from apps.deliveries.models import Field, Move, Shape
from apps.plans.models import Plan
from apps.plans.services import anonymous_stand_in, stand_in
from ml_engine.delivery import model
from ml_engine.delivery.matching import mu_slack, same_geometry

UNLABELLED = "Unidentified"


@dataclass(frozen=True)
class Identity:
    """What a log says of the plan that it delivers."""

    patient_id: str = ""
    patient_name: str = ""
    plan_uid: str = ""
    label: str = ""
    is_anonymous: bool = False  # not even its file's name holds a patient

    @classmethod
    def of(cls, read: model.MachineLog, delivered_at: datetime, zone: tzinfo) -> "Identity":
        is_named = bool(read.patient_id or read.plan_uid)
        unnamed = "Unnamed plan" if is_named else f"{UNLABELLED}, {delivered_at.astimezone(zone):%Y-%m-%d}"
        label = read.plan_name or read.patient_and_plan or unnamed
        is_anonymous = not (is_named or read.patient_and_plan)
        return cls(read.patient_id, read.patient_name, read.plan_uid, label, is_anonymous)


def _anonymous() -> QuerySet[Plan]:
    return Plan.objects.filter(original=None, patient=None, uid="", merged_into=None)


def _agrees(rows: Rows, shape: Shape) -> bool:
    return same_geometry(
        rows.detail.signature, shape.signature, both_whole=rows.field.whole and shape.is_whole
    )


class Gatherer:
    """Gives fields their ``plan`` and ``shape``, reading each stand-in once. Use it within one transaction."""

    def __init__(self) -> None:
        self._named: dict[tuple[int, Identity], Plan] = {}
        self._labelled: dict[tuple[int, str], list[Plan]] = {}
        self._shapes: dict[int, list[Shape]] = defaultdict(list)
        self._parts: dict[tuple[int, str], list[tuple[datetime, int]]] = {}

    def place(self, identity: Identity, of_one_log: Sequence[Rows]) -> None:
        for rows in of_one_log:
            if beam := rows.field.beam:
                rows.field.plan, rows.field.shape = beam.plan, None
        if not (unlinked := [rows for rows in of_one_log if not rows.field.beam]):
            return
        first = unlinked[0].field
        plan = (
            self._by_geometry(identity, unlinked) if identity.is_anonymous else self._by_name(identity, first)
        )
        for rows in unlinked:
            rows.field.plan, rows.field.shape = plan, self._shape(plan, rows)

    def _by_name(self, identity: Identity, field: Field) -> Plan:
        if (key := (field.machine_id, identity)) not in self._named:
            names = identity.patient_id, identity.patient_name, identity.plan_uid, identity.label
            plan = self._named[key] = stand_in(field.machine, *names)
            self._read_shapes([plan])
        return self._named[key]

    def _by_geometry(self, identity: Identity, unlinked: Sequence[Rows]) -> Plan:
        """Patients share labels such as "1-1/ARC1", so a log joins only those that delivered the same beams."""
        field = unlinked[0].field
        label = UNLABELLED if identity.label.startswith(f"{UNLABELLED}, ") else identity.label
        if (key := (field.machine_id, label)) not in self._labelled:
            self._read_labelled(*key)
        plans, parts = self._labelled[key], self._parts[key]
        # The rest of an interrupted beam has a geometry of its own.
        stopped = {pk for at, pk in parts if at < field.delivered_at <= at + NEW_FRACTION_AFTER}
        plan = (
            next((plan for plan in plans if self._holds(plan, unlinked)), None)
            or self._with_its_leaves(unlinked)
            or next((plan for plan in plans if plan.pk in stopped), None)
            or anonymous_stand_in(field.machine, identity.label)
        )
        if plan not in plans:
            plans.append(plan)
        parts += [(rows.field.delivered_at, plan.pk) for rows in unlinked if not rows.field.whole]
        return plan

    def _with_its_leaves(self, unlinked: Sequence[Rows]) -> Plan | None:
        """A beam with leaves of its own is the same under another label, or on a twin linac."""
        shapes = Shape.objects.filter(plan__in=_anonymous(), is_whole=True, signature__patient_and_plan="")
        for rows in unlinked:
            if rows.field.whole and rows.detail.signature.shaped and (mu := rows.detail.signature.mu):
                same_mu = shapes.filter(
                    signature__mu__gte=mu - mu_slack(mu), signature__mu__lte=mu + mu_slack(mu)
                )
                if shape := next((one for one in same_mu.order_by("pk") if _agrees(rows, one)), None):
                    self._read_shapes([shape.plan])
                    return shape.plan
        return None

    def _read_shapes(self, plans: Sequence[Plan]) -> None:
        unread = [plan for plan in plans if plan.pk not in self._shapes]
        for shape in Shape.objects.filter(plan__in=unread).order_by("pk"):
            self._shapes[shape.plan_id].append(shape)

    def _read_labelled(self, machine_id: int, label: str) -> None:
        labelled = Q(label__startswith=f"{label}, ") if label == UNLABELLED else Q(label=label)
        plans = list(_anonymous().filter(labelled, machine=machine_id).order_by("pk"))
        self._read_shapes(plans)
        parts = selectors.fields().filter(plan__in=plans, whole=False, made_up=[])
        self._labelled[machine_id, label] = plans
        self._parts[machine_id, label] = list(parts.values_list("delivered_at", "plan_id"))

    def _holds(self, plan: Plan, unlinked: Sequence[Rows]) -> bool:
        """All of the log's fields, or one whose leaves no other plan would share."""
        known = [rows for rows in unlinked if any(_agrees(rows, shape) for shape in self._shapes[plan.pk])]
        return len(known) == len(unlinked) or any(rows.detail.signature.shaped for rows in known)

    def _shape(self, plan: Plan, rows: Rows) -> Shape:
        field, shapes = rows.field, self._shapes[plan.pk]
        shape = next((one for one in shapes if one.name == field.name and _agrees(rows, one)), None)
        if not shape:
            shapes.append(shape := Shape(plan=plan, name=field.name, is_whole=False))
        if not shape.pk or (field.whole and not shape.is_whole):
            shape.signature, shape.is_whole = rows.detail.signature, field.whole
            shape.save()
        return shape


def follow(moved: Iterable[tuple[Field, Plan]], *, on_evidence: bool) -> set[int]:
    """Note that saved fields have left the plans given with them, and return every plan that this bears on.

    A plan that new evidence shows to be the wrong one is rid of the stand-in's news. A person's word is not
    enough for that.
    """
    pairs = [(field, before) for field, before in moved if field.plan_id != before.pk]
    earlier = Move.objects.filter(field__in=[field for field, _ in pairs])
    origins, touched = defaultdict(set), {before.pk for _, before in pairs}
    for field_id, stand_in_id, plan_id in earlier.values_list("field", "stand_in", "plan"):
        origins[field_id].add(stand_in_id)
        touched |= {stand_in_id, plan_id}
    for field, before in pairs:
        if before.is_stand_in:
            origins[field.pk].add(before.pk)
        elif on_evidence and origins[field.pk]:
            earlier.filter(field=field, plan=before).delete()
    moves = [
        Move(field=field, stand_in_id=origin, plan_id=field.plan_id)
        for field, _ in pairs
        for origin in origins[field.pk] - {field.plan_id}
    ]
    Move.objects.bulk_create(moves, ignore_conflicts=True)
    for plan in Plan.objects.filter(pk__in=set().union(*origins.values())):
        if (target := _turned_out_to_be(plan)) != plan.merged_into:
            touched.add(plan.merged_into_id or plan.pk)
            Plan.objects.filter(pk=plan.pk).update(merged_into=target)
    return touched | {field.plan_id for field, _ in pairs}


def _turned_out_to_be(plan: Plan) -> Plan | None:
    """The one plan that all of a stand-in's fields have gone to, unless it is known to be another patient's."""
    if selectors.fields().filter(plan=plan).exists():
        return None
    targets = list(Plan.objects.filter(fields__moves__stand_in=plan, fields__cut_short=False).distinct()[:2])
    if len(targets) != 1:
        return None
    patients = {plan.patient_id, targets[0].patient_id} - {None}
    return targets[0] if len(patients) < 2 else None
