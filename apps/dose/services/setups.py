"""Putting a case's roles, goals, linac and model in force. ``geometries`` then predicts under them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from django.utils import timezone

from apps.accounts.models import User
from apps.audit.services import record
from apps.dose import selectors
from apps.dose.models import USABLE, Case, Setup
from apps.imaging import services as imaging
from apps.imaging.selectors import anatomy_of
from apps.machines.models import Machine
from apps.registry.models import ModelVersion
from ml_engine.errors import InputError
from ml_engine.patient.grid import Vector
from ml_engine.patient.roles import RoiRole
from ml_engine.planning.choices import RoiChoice, build_case
from ml_engine.planning.dvh_goals import DoseGoal
from ml_engine.planning.fields import rounded
from ml_engine.voltron.equipment import Equipment
from ml_engine.voltron.limits import check_case


@dataclass(frozen=True)
class Wishes:
    """What a set-up is made from."""

    choices: Sequence[RoiChoice]
    dvh_goals: Sequence[DoseGoal] = ()
    template: str = ""
    machine: Machine | None = None
    energy: str = Equipment.energy
    version: ModelVersion | None = None  # none: the one for the case's site and template


def locked(case_id: int) -> Case:
    """The case as it is now, which nothing else sets up or predicts on until this transaction ends."""
    imaging.locked(Case.objects.values_list("structure_set", flat=True).get(pk=case_id))
    return Case.objects.get(pk=case_id)


def _suggested_linac(case: Case) -> dict[str, Any]:
    """The linac and the energy of the case's first plan. Without a plan, the clinic's linac if it has just one."""
    for geometry, plan in selectors.stored_plans(case).items():
        if geometry.fields:
            return {"machine": plan.machine, "energy": geometry.energy or Equipment.energy}
    linacs = list(Machine.objects.filter(in_service=True)[:2]) if case.structure_set.file_id else []
    return {"machine": linacs[0] if len(linacs) == 1 else None, "energy": Equipment.energy}


def suggested_wishes(case: Case) -> Wishes:
    """What its files say."""
    archived = selectors.archived(case)
    return Wishes(case.suggestions, archived.written_goals if archived else (), **_suggested_linac(case))


def todays_wishes(setup: Setup) -> Wishes:
    """The same set-up, as this release would make it."""
    linac = (
        {"machine": setup.machine, "energy": setup.energy} if setup.energy else _suggested_linac(setup.case)
    )
    return Wishes(
        setup.choices, setup.dvh_goals, setup.template, version=selectors.todays_version(setup), **linac
    )


def _isocentre_mm(case: Case) -> Vector | None:
    """A plan's isocentre, or none for the targets' centre. A plan that arrives later never moves it."""
    planned = [rounded(plan.isocentre_mm) for plan in selectors.plans_of(case) if plan.isocentre_mm]
    return next((each for each in planned if not case.setup or each == case.setup.isocentre_mm), None)


def put_in_force(user: User | None, case: Case, wishes: Wishes, *, confirmed: bool) -> Setup:
    """Make this the set-up of a locked case. An equal earlier one comes back with its doses, if they still hold."""
    version = wishes.version or selectors.default_version(case.site, wishes.template)
    if not version or version.status not in USABLE:
        raise InputError("no dose model is in use for this site; choose one, or bring one back under Models")
    roles = [choice.role for choice in wishes.choices]
    if RoiRole.BODY not in roles:
        raise InputError("one structure must be the body: what lies outside every structure counts as air")
    anatomy, dvh_goals = anatomy_of(case.structure_set), tuple(wishes.dvh_goals)
    built = build_case(anatomy, wishes.choices, _isocentre_mm(case), selectors.archived(case), dvh_goals)
    check_case(built)
    imaging.freeze(case.structure_set)
    facts: dict[str, Any] = {"goals": built.goals, "dvh_goals": dvh_goals, "isocentre_mm": built.isocentre_mm}
    facts |= {
        "template": wishes.template,
        "machine": wishes.machine,
        "energy": wishes.energy,
        "version": version,
    }
    earlier = (
        each
        for each in case.setups.filter(**facts)
        if [choice.role for choice in each.choices] == roles and not selectors.why_outdated(each)
    )
    setup = next(earlier, None) or case.setups.create(choices=tuple(wishes.choices), **facts)
    if confirmed:
        setup.confirmed_at, setup.confirmed_by = timezone.now(), user
        setup.save(update_fields=["confirmed_at", "confirmed_by"])
    case.setup = setup
    case.save(update_fields=["setup", "site"])
    verb = "Took from its files" if not user else "Confirmed" if confirmed else "Renewed"
    details: dict[str, Any] = {
        "goals": list(map(asdict, setup.goals)),
        "dvh_goals": list(map(str, dvh_goals)),
        "model": version.sha256,
        "site": case.site,
        "linac": str(setup.machine or ""),
        "energy": setup.energy,
    }
    record(
        user, "dose.set_up", f"{verb} the {setup}", subject=case, patient=case.patient_identifier, **details
    )
    return setup
