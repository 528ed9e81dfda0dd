from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from django.db.models import Q, QuerySet, TextField
from django.db.models.fields.json import KT
from django.db.models.functions import MD5, Concat

from apps.files.services import read
from apps.imaging.models import StructureSet
from apps.plans.models import Beam, Plan
from ml_engine.delivery import model
from ml_engine.delivery.matching import beam_signature
from ml_engine.delivery.outline import PlanOutline
from ml_engine.errors import InputError
from ml_engine.formats import parse_plan


@lru_cache(maxsize=32)
def _parsed(sha256: str) -> model.RTPlan:
    return parse_plan(read(sha256))


def reread(plan: Plan) -> model.RTPlan:
    """Its RT Plan as today's reader reads it. Raises InputError if that now refuses it."""
    return _parsed(str(plan.original_id))


@lru_cache(maxsize=256)
def outline_of(sha256: str) -> PlanOutline:
    """A stored RT Plan's directions and doses, which even one that cannot be checked has."""
    from ml_engine.formats.rtplan_outline import parse_outline

    return parse_outline(read(sha256))


def plans_on(structure_set: StructureSet) -> list[Plan]:
    """The plans made on a structure set, oldest first, whether or not they can be checked."""
    if not (file := structure_set.file):
        return []
    related = Q(frame_uid=file.frame_uid) | Q(structure_set_uid=file.uid)
    plans = Plan.with_uncheckable.filter(related, patient=structure_set.patient_id).order_by("pk")
    return [plan for plan in plans if plan.was_made_on(file)]


def structure_sets_of(plan: Plan) -> list[StructureSet]:
    """The structure sets that a plan may have been made on, oldest first."""
    related = Q(file__frame_uid=plan.frame_uid) | Q(file__uid=plan.structure_set_uid)
    found = StructureSet.objects.filter(related, patient=plan.patient_id, replacement=None)
    return [
        one for one in found.select_related("file").defer("facts") if one.file and plan.was_made_on(one.file)
    ]


def planned(beam: Beam) -> model.PlanBeam:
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
        elif beam_signature(today, beam).path != row.signature.path:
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


def plans_matching(words: str) -> QuerySet[Plan]:
    """Plans with every word in the patient's ID or name or in their label; or with that UID."""
    each = [
        Q(label__icontains=word) | Q(patient__identifier__icontains=word) | Q(patient__name__icontains=word)
        for word in words.replace(",", " ").split()[:8]
    ]
    return Plan.objects.filter(Q(*each) | Q(uid=words.strip()))
