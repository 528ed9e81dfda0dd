"""A simulated case for the demo."""

import io
from dataclasses import replace

from apps.accounts.models import User
from apps.dose import assembly, services
from apps.dose.models import Case
from apps.dose.services import geometries, setups
from apps.imaging.assembly import assemble
from ml_engine.patient.roles import RoiRole
from ml_engine.planning.dvh_goals import DoseGoal, parse_goals
from ml_engine.simulation.case_files import CaseExport
from ml_engine.simulation.phantoms import random_phantom
from ml_engine.voltron.geometry import CONFIGURATIONS, parse_geometry

SEED = 8  # a head with two targets, and quick to predict


def _goals(case: Case) -> tuple[DoseGoal, ...]:
    """Coverage for each target, and a near-maximum for each organ that has a limit."""
    lines = [f"{each.name}: D95% >= 95%" for each in case.suggestions if each.role == RoiRole.TARGET]
    organs = (each for each in case.suggestions if each.role == RoiRole.OAR and each.dose_gy)
    return parse_goals("\n".join([*lines, *(f"{each.name}: D2% < {each.dose_gy:g} Gy" for each in organs)]))


def populate(user: User) -> Case:
    """Add the case, confirm its roles and queue two geometries. Calling it again adds nothing."""
    files = CaseExport(random_phantom(SEED)).files(CONFIGURATIONS["C0"])
    (case,) = services.upload(user, ((name, io.BytesIO(data)) for name, data in files.items())).cases.values()
    assemble(case.structure_set_id)
    assembly.update(case.pk)
    case = Case.objects.get(pk=case.pk)
    if not (case.setup and case.setup.confirmed_at):
        geometries.confirm(user, case, replace(setups.suggested_wishes(case), dvh_goals=_goals(case)))
        geometries.add_geometry(user, case, parse_geometry("full arc"))
    return case
