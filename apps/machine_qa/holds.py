"""Why machine tests keep models from clearing plans on a linac, short of an incident.

It is worked out as it is asked for, so a dead worker or scheduler cannot hide a hold.
"""

from collections.abc import Iterator

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from apps.core.db import lock
from apps.incidents.selectors import open_by_machine
from apps.machine_qa import due, selectors
from apps.machine_qa.kinds import GUARDING_KINDS, KINDS, Series
from apps.machine_qa.models import Image, KnownHold
from apps.machine_qa.signals import holds_changed
from apps.policy.models import Policy
from apps.policy.selectors import in_force


def _holds(policy: Policy | None) -> Iterator[tuple[int, str, str]]:
    unread = Image.objects.filter(
        Q(content__in=GUARDING_KINDS) | Q(content="unclear", as_sorted__may_be_faulty=True),
        state__in=[Image.State.NEW, *Image.UNSETTLED],
        machine__isnull=False,
    )
    for pk, name, content in unread.order_by("pk").values_list("machine", "machine__name", "content"):
        if content in KINDS:
            yield pk, name, f"a test's image has not been analysed: {KINDS[content].label}"
        else:
            yield pk, name, "an unclear image may be of a failed test"
    for pk, name, *series in selectors.without_verdict().values_list(
        "machine", "machine__name", "kind", "energy"
    ):
        yield pk, name, f"a test has no verdict: {Series(*series)}"
    if policy and policy.rules.overdue_tests_stop_clearance:
        for one in due.dues():
            if one.series.part and one.overdue_at <= timezone.now():  # in service or not
                yield one.machine.pk, one.machine.name, f"a test is overdue: {one.series}"


def by_machine(policy: Policy | None) -> dict[int, str]:
    """The held linacs by id, each with its first reason as a sentence."""
    found: dict[int, str] = {}
    for pk, name, why in _holds(policy):
        found.setdefault(pk, f"No model clears a plan on {name} while {why}.")
    return found


def stopped_linacs(policy: Policy | None) -> dict[int, str]:
    """The linacs on which no model may clear a plan, by id, each with the gravest reason."""
    return by_machine(policy) | {pk: one.why_not_cleared for pk, one in open_by_machine().items()}


@transaction.atomic
def tell_the_worklist(*, anyway: bool = False) -> None:
    """If the holds have changed. ``anyway`` is for one that may have come and gone since the last call."""
    lock("holds")
    now = by_machine(in_force())
    if anyway or now != dict(KnownHold.objects.values_list("machine", "words")):
        KnownHold.objects.all().delete()
        KnownHold.objects.bulk_create(KnownHold(machine_id=pk, words=words) for pk, words in now.items())
        holds_changed.send(KnownHold)
