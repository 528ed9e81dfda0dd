"""What physicists do with beams and CT calibrations. Signing and suspending are the registry's."""

from collections.abc import Sequence
from typing import Any

from django.db import transaction

from apps.accounts.models import User
from apps.audit.services import record, require_reason
from apps.beams import selectors, sources
from apps.beams.models import CtTable
from apps.beams.options import BeamOptions, FitRequest, TuningRequest
from apps.beams.signals import dose_basis_changed
from apps.core.db import lock
from apps.jobs.services import enqueue_unless_queued
from apps.machines.models import Machine
from apps.plans.models import Plan
from apps.registry.models import ModelVersion, Run, Task
from apps.registry.selectors import versions
from apps.registry.services import recheck_models
from apps.registry.training import start_run
from apps.scans.models import ScanSet
from apps.scans.selectors import catalogue
from ml_engine.commissioning.inputs import FitInputs
from ml_engine.errors import InputError
from ml_engine.patient.calibration import CtCalibration

MAX_SETS, MAX_PLANS = 20, 10


def start_fit(
    user: User | None,
    machine: Machine,
    scan_sets: Sequence[ScanSet],
    inputs: FitInputs,
    *,
    insist: bool = False,
) -> Run:
    """Queue a fit to these sets' scans and factors. With ``insist``, factors are used however they look."""
    from apps.scans.review import SetReview
    from apps.scans.services import checked

    if not 0 < len(scan_sets) <= MAX_SETS:
        raise InputError(f"Choose 1 to {MAX_SETS} scan sets.")
    if machine.mlc not in ("", inputs.mlc):
        raise InputError(f"{machine} has another MLC, the {machine.get_mlc_display()}.")
    scan_sets = [checked(one) for one in scan_sets]
    for one in scan_sets:
        if one.source != ScanSet.Source.MEASURED:
            raise InputError(
                f"“{one}” was calculated by the planning system, so a beam must not be fitted to it."
            )
        if one.machine not in (None, machine):
            raise InputError(f"“{one}” is of {one.machine}. Fit that linac's beam, and sign it for both.")
        if blockers := SetReview(one).blockers:
            raise InputError(f"“{one}” is not ready. {blockers[0]}")
    table = sources.factor_table(scan_sets, inputs.energy)
    # A shipped wedge would be signed with the beam, and then verify plans, without one scan behind it.
    factors = sources.given_factors(table, insist=insist)
    inputs = inputs.model_copy(update={"factors": factors, "keeps_shipped_wedges": False})
    _try_the_scans(scan_sets, inputs)
    request = FitRequest(
        machine=machine.pk,
        sets=tuple((one.pk, one.revision) for one in scan_sets),
        factor_table=table.pk if table else None,
        inputs=inputs,
    )
    return start_run(user, Task.BEAM, BeamOptions(fit=request))


def _try_the_scans(scan_sets: Sequence[ScanSet], inputs: FitInputs) -> None:
    """Refuse now, while the form can be put right, what the job would refuse later."""
    from ml_engine.commissioning.curves import NeedsSsd, curves_to_fit
    from ml_engine.commissioning.holding_out import to_hold_out

    try:
        curves = curves_to_fit(sources.files_of(sources.scans_of(scan_sets)), inputs, catalogue())
        to_hold_out(
            inputs.held_out_mm, curves.used, set(dict(inputs.factors.values) if inputs.factors else ())
        )
    except NeedsSsd as error:
        raise InputError(f"Nothing was fitted, because {error}. Give it on the scan set's page.") from error
    except InputError as error:
        raise InputError(f"Nothing was fitted, because {error}.") from error


def start_tuning(
    user: User | None, version: ModelVersion, plans: Sequence[Plan], measured_gy: Sequence[float] = ()
) -> Run:
    """Queue the making of a new version, with its leaf gap tuned on these plans' measured or planned doses."""
    if not 0 < len(plans) <= MAX_PLANS:
        raise InputError(f"Choose 1 to {MAX_PLANS} plans.")
    request = TuningRequest(
        version=version.pk,
        name=str(version),
        plans=tuple(plan.pk for plan in plans),
        measured_gy=tuple(measured_gy),
    )
    return start_run(user, Task.BEAM, BeamOptions(tuning=request))


def follow_the_evidence() -> None:
    """Hold the signed beams against today's records, and queue their comparison with any new scans."""
    if versions(Task.BEAM).exists():
        recheck_models(Task.BEAM)
        queue_comparisons()


def queue_comparisons() -> None:
    enqueue_unless_queued("beams.compare")


@transaction.atomic
def set_ct_table(
    user: User, scanner: str, kvp: int | None, curve: CtCalibration | None, reason: str
) -> CtTable:
    """Add a version of a scanner's CT calibration, or with None, withdraw it. Earlier versions are kept."""
    require_reason(reason)
    lock("beams:ct_tables")
    scanner = " ".join(scanner.split())
    before = selectors.ct_tables_in_force().get(selectors.ct_key(scanner, kvp))
    points: dict[str, Any] = {
        "from": before and before.curve and before.curve.points,
        "to": curve and curve.points,
    }
    if points["from"] == points["to"]:
        raise InputError(
            "These numbers are already in force." if curve else "This table is already withdrawn."
        )
    table = CtTable(scanner=scanner, kvp=kvp, reason=reason, set_by=user)
    table.curve = curve and curve.model_copy(update={"name": f"The clinic's, for {table.applies_to}"})
    table.save()
    action, verb = ("set", "Set") if curve else ("withdrawn", "Withdrew")
    summary = f"{verb} the CT calibration for {table.applies_to}"
    record(
        user, f"ct_calibration.{action}", summary, subject=table, reason=reason, changes={"points": points}
    )
    dose_basis_changed.send(CtTable, machine_ids=[], energy="", scanner=scanner)
    return table
