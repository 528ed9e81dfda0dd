"""A simulated case for the demo."""

import io

from apps.accounts.models import User
from apps.dose import assembly, services
from apps.dose.models import Case
from apps.dose.services import geometries
from apps.imaging.assembly import assemble
from ml_engine.simulation.case_files import CaseExport
from ml_engine.simulation.phantoms import random_phantom
from ml_engine.voltron.geometry import CONFIGURATIONS

SEED = 8  # a head with two targets, and quick to predict


def populate(user: User) -> Case:
    """Add the case, confirm its roles and queue two geometries. Calling it again adds nothing."""
    files = CaseExport(random_phantom(SEED)).files(CONFIGURATIONS["C0"])
    (case,) = services.upload(user, ((name, io.BytesIO(data)) for name, data in files.items())).cases.values()
    assemble(case.structure_set_id)
    assembly.update(case.pk)
    case = Case.objects.get(pk=case.pk)
    if not (case.setup and case.setup.confirmed_at):
        geometries.confirm(user, case, case.suggestions)
        geometries.add_geometry(user, case, CONFIGURATIONS["C3"])
    return case
