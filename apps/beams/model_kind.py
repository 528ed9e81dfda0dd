"""Beam models, as the registry sees them."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from django.urls import reverse

from apps.beams import validation_tables
from apps.beams.evidence import BeamEvidence
from apps.beams.options import BeamOptions
from apps.beams.selectors import beam_of, beam_versions
from apps.registry.kinds import Facts, ModelKind, Table
from apps.registry.models import ModelStatus, ModelVersion, Task
from apps.registry.scopes import Scope
from apps.registry.selectors import Signatures
from apps.scans.models import ScanSet
from ml_engine.commissioning.results import calibration_text, field_text
from ml_engine.delivery.mlc import MLCS

if TYPE_CHECKING:
    from apps.core.pdf import Report

NEVER_SIGNED_OVER = 2.0  # times a tolerance
STRAY_SCANS = 0.05  # the share of results that may be, since a large tank set always has a poor scan or two


class BeamKind(ModelKind, task=Task.BEAM):
    options = BeamOptions
    title = "a beam model"
    made, run_name = "Fitted", "beam fit"
    template = "beams/validation.html"
    signing_allows = (
        "Plans of the chosen linacs at this energy are recalculated with this beam, which can then verify them. "
        "Choose another linac only if it is matched to this one."
    )

    @cached_property
    def evidence(self) -> BeamEvidence:
        return BeamEvidence(self.version)

    def retiring_means(self) -> str:
        return (
            "Its linacs go back to the beam that was signed before it, or else to the generic one, which verifies "
            "no plan. If it is suspended, none of their plans is verified until a beam is signed."
        )

    def uses_by_status(self) -> dict[str, str]:
        scope = self.version.scope
        if scope and self.is_replaced():
            replaced = "It is not used, since a newer beam is signed for each of its linacs."
            return {ModelStatus.COMMISSIONED: replaced, ModelStatus.SUSPENDED: replaced}
        return {
            ModelStatus.TRAINED: "It is not used until a physicist signs it.",
            ModelStatus.COMMISSIONED: f"It verifies plans of {scope}, unless a newer beam is signed for them.",
            ModelStatus.SUSPENDED: f"It may show a gross error in plans of {scope}, but it verifies none.",
        }

    def choices(self) -> dict[str, dict[Any, str] | None]:
        energy, machines = self.evidence.beam.energy, self.evidence.matching_machines
        return {"machines": {pk: str(one) for pk, one in machines.items()}, "energies": {energy: energy}}

    def suggested_scope(self) -> Scope:
        return Scope(machines=(self.evidence.origin.machine,), energies=(self.evidence.beam.energy,))

    def competes_with(self, other: ModelVersion) -> bool:
        return beam_of(other).energy == self.evidence.beam.energy

    def is_replaced(self) -> bool:
        signatures = Signatures(beam_versions())
        deciding = (next(signatures.covering(use), None) for use in self.version.scope.uses())
        return all(one and one.version != self.version for one in deciding)

    def obstacles(self) -> list[str]:
        validation = self.evidence.validation
        gross = validation.in_words(validation.exceeded(NEVER_SIGNED_OVER, STRAY_SCANS))
        faults = {
            "It was fitted to no depth dose.": not validation.errors("depth_dose_percent", held_out=False),
            "It was fitted to no whole profile.": not validation.errors(
                "penumbra_position_mm", held_out=False
            ),
            "No scanned field size was held out, so nothing shows how it does on a field that it has not seen. "
            "Holding one out takes a size other than 100 × 100 mm between the smallest and the largest.": not any(
                one.is_held_out for one in validation.curves
            ),
            f"It misses its scans by over twice the tolerance: {gross}. Look at those curves, put right or "
            "withdraw any faulty scan, and fit again.": bool(gross),
        }
        return [f"It cannot be signed. {fault}" for fault, applies in faults.items() if applies]

    def _machines(self, scope: Scope | None) -> Collection[int]:
        return (scope or self.version.scope or self.suggested_scope()).machines

    def objections(self, scope: Scope | None = None) -> list[str]:
        machines = self._machines(scope)
        waiting = [
            f"It has yet to be compared with the scans “{one.scan_set}” of {one.scan_set.machine}."
            for one in self.evidence.other_scans
            if scope and not one.comparison and one.scan_set.machine_id in machines
        ]
        latest = (one for pk in machines for one in self.evidence.latest_scans(pk))
        return waiting + [one.disagreement for one in latest if one.disagrees_in]

    def _changes(self, machines: Collection[int], seen: dict[str, Any]) -> list[str]:
        """What has happened to these linacs and to its own measurements, apart from what a signer has seen."""
        evidence = self.evidence
        found = [
            f"{event.machine} had a service on {event.day} that may have changed its "
            f"{'leaves' if event.kind == event.Kind.MLC else 'beam'}, and its scans may be from before that."
            for event in evidence.services
            if event.machine_id in machines and event.pk not in seen.get("services", ())
        ]
        found += [
            one.disagreement
            for one in evidence.other_scans
            if one.disagrees_in
            and one.scan_set.machine_id in machines
            and one.scan_set.pk not in seen.get("disagreeing_sets", ())
        ]
        found += [
            f"{machine} now has another MLC, the {machine.get_mlc_display()}."
            for pk, machine in evidence.machines.items()
            if pk in machines and pk not in evidence.matching_machines
        ]
        if set(evidence.changed_scans) - set(seen.get("changed_scans", ())):
            found.append(
                f"Of the scans that it was made from, {len(evidence.changed_scans)} have since been withdrawn, "
                "described differently or given to another linac."
            )
        if evidence.has_changed_factors and not seen.get("changed_factors"):
            found.append("The output factors that it was fitted to have since been changed or withdrawn.")
        return found

    def doubts(self) -> list[str]:
        return self._changes(self.version.scope.machines, self.version.signed_evidence)

    def warnings(self) -> list[str]:
        seen = self.version.signed_evidence.get("comparisons", ())
        return [
            f"It could not be compared with all of the scans “{one.scan_set}”. {one.comparison.problem}"
            for one in self.evidence.other_scans
            if one.comparison
            and one.comparison.problem
            and one.comparison.pk not in seen
            and one.scan_set.machine_id in self.version.scope.machines
        ]

    def cautions(self) -> list[str]:
        validation, found = self.evidence.validation, []
        if outside := validation.exceeded():
            found.append(f"Some results are outside their tolerances: {validation.in_words(outside)}.")
        if all(one.is_phantom_only for one in validation.factors):
            found.append(
                "No total output factors test it, so its dose in small and large fields is not validated."
            )
        if (tuning := self.evidence.origin.tuning) and not tuning.measured_gy:
            found.append(
                "Its leaf gap was tuned on planned doses, so it cannot find an error in the planning system's."
            )
        return found if self.version.scope else found + self._changes(self._machines(None), {})

    def changing_evidence(self) -> dict[str, Any]:
        evidence = self.evidence
        return {
            "services": [event.pk for event in evidence.services],
            "comparisons": [one.comparison.pk for one in evidence.other_scans if one.comparison],
            "disagreeing_sets": [one.scan_set.pk for one in evidence.other_scans if one.disagrees_in],
            "changed_scans": evidence.changed_scans,
            "changed_factors": evidence.has_changed_factors,
        }

    def facts(self) -> Facts:
        beam, origin = self.evidence.beam, self.evidence.origin
        held_out = sorted({one.field_mm for one in self.evidence.validation if one.is_held_out})
        return [
            ("Scanned on", f"{self.evidence.machines[origin.machine]}, {origin.measured_on}"),
            ("Energy and MLC", f"{beam.energy}, {MLCS[beam.mlc].label}"),
            ("Calibration", calibration_text(beam.calibration)),
            ("Leaf transmission", f"{100 * beam.leaves.transmission:g}%"),
            ("Leaf gap", f"{beam.leaves.gap_mm:g} mm, {'tuned' if origin.tuning else 'not tuned'}"),
            ("Wedges", ", ".join(f"{one.name} ({one.angle_deg:g}°)" for one in beam.wedges) or "None"),
            ("Held out of the fit", ", ".join(map(field_text, held_out)) or "Nothing"),
        ]

    def links(self) -> list[tuple[str, str]]:
        """The records that it was made from, as names and addresses."""
        origin = self.evidence.origin
        parent = beam_versions().filter(pk=origin.tuning.parent).defer("card") if origin.tuning else ()
        rows: Sequence[Any] = [*ScanSet.objects.filter(pk__in=dict(origin.sets)), *parent]
        return [(str(row), row.get_absolute_url()) for row in rows]

    def actions(self) -> list[tuple[str, str]]:
        return [("Tune the leaf gap", reverse("beams:tune", args=[self.version.pk]))]

    @property
    def summary(self) -> Table:
        return validation_tables.summary(self.evidence.validation)

    def tables(self) -> list[Table]:
        return validation_tables.details(self.evidence)

    def write(self, report: "Report") -> None:
        from apps.beams.reports import write_validation

        write_validation(report, self.evidence)
