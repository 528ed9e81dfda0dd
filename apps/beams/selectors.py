"""What a dose is calculated with: the beam in force for a linac, and the CT calibration in force for a scanner."""

from dataclasses import dataclass
from functools import lru_cache

from django.db.models import QuerySet

from apps.audit.services import digest
from apps.beams.cards import beam_on
from apps.beams.models import BeamState, CtTable
from apps.registry.models import ModelVersion, Task
from apps.registry.scopes import Use
from apps.registry.selectors import Signatures
from ml_engine.beams.model import BeamModel
from ml_engine.beams.shipped import shipped_beam
from ml_engine.identifiers import name_key
from ml_engine.patient.calibration import DEFAULT_CALIBRATION, CtCalibration

_TONES = {BeamState.COMMISSIONED: "good", BeamState.SUSPENDED: "bad", BeamState.GENERIC: "unknown"}


def beam_versions() -> QuerySet[ModelVersion]:
    return ModelVersion.objects.filter(task=Task.BEAM)


@lru_cache(maxsize=128)
def _beam(sha256: str) -> BeamModel:
    return beam_on(ModelVersion.objects.get(sha256=sha256).card)


def beam_of(version: ModelVersion) -> BeamModel:
    """A version's numbers. They never change, so each process reads them once."""
    return _beam(version.sha256)


@dataclass(frozen=True)
class BeamInForce:
    model: BeamModel
    state: BeamState
    version: ModelVersion | None = None  # None for a generic beam

    @property
    def verifies(self) -> bool:
        """Any beam may show a gross error, but only a commissioned one verifies a plan."""
        return self.state == BeamState.COMMISSIONED

    @property
    def name(self) -> str:
        return str(self.version) if self.version else self.model.name

    @property
    def tone(self) -> str:
        return _TONES[self.state]

    @property
    def key(self) -> str:
        """It differs whenever the numbers do."""
        return self.version.sha256 if self.version else digest(self.model.model_dump(mode="json"))


class BeamsInForce:
    """Every linac's beams as they are signed now, read once."""

    def __init__(self) -> None:
        self._signatures = Signatures(beam_versions())

    def of(self, machine_id: int | None, energy: str, mlc: str) -> BeamInForce:
        """The latest signed beam, or else the generic one. Raises InputError if there is neither.

        ``mlc`` is the plan's. A beam without leaves gives "", and any of the linac's beams serves it.
        """
        for signed in self._signatures.covering(Use(machine_id, energy=energy)):
            if mlc in ("", (model := beam_of(signed.version)).mlc):
                state = BeamState.SUSPENDED if signed.is_doubted else BeamState.COMMISSIONED
                return BeamInForce(model, state, signed.version)
        return BeamInForce(shipped_beam(energy, mlc), BeamState.GENERIC)

    def uses(self) -> set[Use]:
        """Each linac and energy that a signature speaks of."""
        return {use for signed in self._signatures.latest_first for use in signed.scope.uses()}


def beam_in_force(machine_id: int | None, energy: str, mlc: str) -> BeamInForce:
    return BeamsInForce().of(machine_id, energy, mlc)


@dataclass(frozen=True)
class CalibrationInForce:
    curve: CtCalibration
    row: CtTable | None = None  # None for the generic curve

    @property
    def name(self) -> str:
        return str(self.row) if self.row else self.curve.name

    @property
    def key(self) -> str:
        """It differs whenever the numbers do."""
        return digest(self.curve.points)


def ct_key(scanner: str, kvp: float | None) -> tuple[str, int | None]:
    """What the versions of one table have in common."""
    return name_key(scanner), round(kvp) if kvp else None


def ct_tables_in_force() -> dict[tuple[str, int | None], CtTable]:
    newest = {ct_key(row.scanner, row.kvp): row for row in CtTable.objects.select_related("set_by")}
    return {key: row for key, row in newest.items() if row.curve}


def ct_calibration_in_force(scanner: str, kvp: float | None = None) -> CalibrationInForce:
    """The scanner's own table, or else the clinic's for any other scanner, or else the generic curve."""
    tables = ct_tables_in_force()
    for key in (ct_key(name, voltage) for name in (scanner, "") for voltage in (kvp, None)):
        if (row := tables.get(key)) and row.curve:
            return CalibrationInForce(row.curve, row)
    return CalibrationInForce(DEFAULT_CALIBRATION)


def ct_history(table: CtTable) -> list[CtTable]:
    """Every version of a table, newest first."""
    rows = CtTable.objects.select_related("set_by").order_by("-pk")
    return [row for row in rows if ct_key(row.scanner, row.kvp) == ct_key(table.scanner, table.kvp)]
