from typing import Any

from django.db.models import OuterRef, Subquery

from apps.deliveries.models import Field
from apps.incidents import services
from apps.incidents.models import Incident, Sighting
from apps.machines.models import ServiceEvent


def gather_faults(field_ids: list[int], **_: Any) -> None:
    services.gather_fields(field_ids)


def follow_the_service(event: ServiceEvent, **_: Any) -> None:
    """A return to use stands only while the services that its signer saw do."""
    services.look_again(Incident.objects.filter(machine=event.machine_id).exclude(ended_at=None))


def keep_clock_times(**_: Any) -> None:
    """A log's sighting has its field's time, which has just moved."""
    delivered_at = Field.objects.filter(pk=OuterRef("field")).values("delivered_at")
    Sighting.objects.exclude(field=None).update(seen_at=Subquery(delivered_at))
    services.look_again(Incident.objects.all())


def count_patients_again(**_: Any) -> None:
    """The policy says which patients are machine tests."""
    services.look_again(Incident.objects.all())
