"""Works out what release 0.1.0 did not keep, so that its plans are weighed like any others."""

from collections.abc import Iterator
from contextlib import suppress
from copy import copy

from django.db import transaction
from django.db.models import Q, TextField
from django.db.models.functions import Cast

from apps.core.db import lock
from apps.deliveries import analysis, selectors, stand_ins
from apps.deliveries.models import Log
from apps.deliveries.services import announce
from apps.machines.selectors import clinic
from apps.measurements.services.comparing import pair_unclassified
from apps.plans.models import Plan
from apps.plans.selectors import reread
from apps.plans.services import LINKING, link_verifications
from ml_engine.errors import InputError
from ml_engine.identifiers import name_key
from ml_engine.progress import Progress

PLANS_A_TRANSACTION = 50


def catch_up(progress: Progress) -> None:
    _trace_stand_ins()
    pair_unclassified()
    plan_ids = list(Plan.objects.order_by("-pk").values_list("pk", flat=True))
    for start in range(0, len(plan_ids), PLANS_A_TRANSACTION):
        progress(start / len(plan_ids), f"Weighing plan {start + 1:,} of {len(plan_ids):,} again")
        some = plan_ids[start : start + PLANS_A_TRANSACTION]
        copies = list(_verification_plans(some))
        with transaction.atomic():
            lock(LINKING)
            Plan.objects.bulk_update(copies, ["is_verification", "verified_uids"])
            announce([], {*some, *(pk for plan in copies for pk in link_verifications(plan))})


def _verification_plans(plan_ids: list[int]) -> Iterator[Plan]:
    for plan in Plan.objects.filter(pk__in=plan_ids, is_verification=False).exclude(original=None):
        with suppress(InputError):  # reading every file again reports it
            if (read := reread(plan)).is_verification:
                plan.is_verification, plan.verified_uids = True, list(read.verifies)
                yield plan


def _name(patient_id: str, uid: str, label: str, machine_id: int | None) -> tuple[str, str, int | None]:
    """What made a stand-in the same one for 0.1.0."""
    return name_key(patient_id), uid or label, None if patient_id or uid else machine_id


def _trace_stand_ins() -> None:
    """Find where the fields went of the stand-ins that hold results or steps."""
    holding = Plan.objects.filter(Q(measurements__isnull=False) | Q(steps__isnull=False), original=None)
    found = holding.filter(merged_into=None).select_related("patient").distinct()
    by_name = {_name(plan.patient_identifier, plan.uid, plan.label, plan.machine_id): plan for plan in found}
    if not by_name:
        return
    # A field left its stand-in when it was linked later, or when its sidecar came after it.
    has_moved = Q(pk__in=selectors.fields().filter(revision__gt=1).values("log"))
    for plan in by_name.values():
        if not plan.uid:
            has_moved |= Q(format="trajectory", names__contains=plan.patient_identifier or plan.label)
    zone = clinic().zone
    for log in Log.objects.alias(names=Cast("files", TextField())).filter(has_moved).iterator():
        bare = copy(log)
        bare.files = {name: sha256 for name, sha256 in log.files.items() if not name.lower().endswith(".txt")}
        for state in (bare, log):
            with suppress(InputError), transaction.atomic():
                one = stand_ins.Identity.of(analysis.reread(state), log.delivered_at, zone)
                if former := by_name.get(_name(one.patient_id, one.plan_uid, one.label, log.machine_id)):
                    lock(LINKING)
                    stand_ins.follow([(field, former) for field in log.fields.all()], on_evidence=True)
