from django.db.models import Q

from apps.machines.models import Clinic, Machine


def clinic() -> Clinic:
    return Clinic.objects.first() or Clinic()


def machine_called(name: str) -> Machine | None:
    """The one machine that a plan or a result means by this name."""
    name = name.strip()
    found = Machine.objects.filter(Q(name__iexact=name) | Q(plan_name__iexact=name))
    return found[0] if name and len(found) == 1 else None
