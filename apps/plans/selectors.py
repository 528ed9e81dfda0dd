from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from django.db.models import TextField
from django.db.models.fields.json import KT
from django.db.models.functions import MD5, Concat

from apps.files.services import read
from apps.plans.models import Beam, Plan
from ml_engine.delivery import model
from ml_engine.delivery.matching import beam_signature
from ml_engine.errors import InputError
from ml_engine.formats import parse_plan


@lru_cache(maxsize=32)
def _parsed(sha256: str) -> model.Plan:
    return parse_plan(read(sha256))


def reread(plan: Plan) -> model.Plan:
    """Its RT Plan as today's reader reads it. Raises InputError if that now refuses it."""
    return _parsed(str(plan.original_id))


def planned(beam: Beam) -> model.Beam:
    """The beam with all its control points, from the stored RT Plan."""
    for one in reread(beam.plan).beams:
        if one.number == beam.number:
            return one
    raise InputError(f"{beam} cannot be read")


def reading_differences(plan: Plan) -> list[str]:
    """How today's reader differs from the one that stored this plan, in sentences."""
    try:
        today = reread(plan)
    except InputError as error:
        return [f"Its file is now refused: {error}."]
    stored, found = {beam.number: beam for beam in plan.beams.defer("model_input")}, []
    for beam in today.beams:
        if not (row := stored.pop(beam.number, None)):
            found.append(f"Beam {beam.number} was left out.")
        elif len(beam.groups) != len(row.fraction_groups):
            amounts = " and ".join(f"{group.mu:.1f}" for group in beam.groups)
            found.append(f"Beam {beam.number} is given with {amounts} MU, and only {row.mu:.1f} was stored.")
        elif (beam.energy, beam.delivery.total_mu) != (row.energy, row.mu):
            now, then = (
                f"{beam.delivery.total_mu:.1f} MU of {beam.energy}",
                f"{row.mu:.1f} MU of {row.energy}",
            )
            found += [f"Beam {beam.number} has {now}, and was stored with {then}."] if now != then else []
        elif beam_signature(today, beam)["path"] != row.signature["path"]:
            found.append(f"Beam {beam.number} has other leaf, jaw or angle positions than were stored.")
    found += [f"Beam {number} is no longer read: {'; '.join(today.unread_beams)}." for number in stored]
    return found


def beam_geometries(plans: Iterable[int]) -> dict[int, dict[int, str]]:
    """By plan and beam id, a hash that a beam shares with its copies in other plans."""
    facts = Concat(KT("signature__path"), KT("signature__mu"), "energy", output_field=TextField())
    beams = Beam.objects.filter(plan__in=plans, signature__has_key="path").annotate(geometry=MD5(facts))
    found: dict[int, dict[int, str]] = defaultdict(dict)
    for plan_id, pk, geometry in beams.values_list("plan_id", "pk", "geometry"):
        found[plan_id][pk] = geometry
    return found
