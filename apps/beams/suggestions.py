"""What the forms offer and start with."""

from collections.abc import Mapping
from typing import Any

from django.db.models import Exists, OuterRef, Q

from apps.beams.cards import origin_on
from apps.beams.selectors import beam_of, beam_versions
from apps.beams.signals import scanners_wanted
from apps.machines.models import Machine
from apps.plans.models import Beam, Plan
from apps.plans.selectors import plans_matching
from apps.registry.models import ModelVersion
from apps.scans.models import Scan, ScanSet
from ml_engine.commissioning.inputs import energy_key
from ml_engine.formats.scans.model import ELECTRONS

PLANS_OFFERED, PLANS_SEARCHED = 30, 2000
MODULATED = ("step_and_shoot", "sliding_window", "vmat")


def _id(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) < 18 else 0


def suggested_fit(asked: Mapping[str, Any]) -> dict[str, Any]:
    """A fit's first values, from the linac, energy or scan set in its address, and from that beam's last fit."""
    scan_set = ScanSet.objects.filter(pk=_id(asked.get("set", ""))).first()
    machine = Machine.objects.filter(pk=_id(asked.get("machine", ""))).first()
    found: dict[str, Any] = {"energy": energy_key(asked.get("energy", "")[:20].replace("\0", ""))}
    if scan_set:
        machine, found["scan_sets"] = scan_set.machine, [scan_set.pk]
        facts = Scan.objects.filter(file__scan_set=scan_set, current=True).values_list("facts", flat=True)
        energies = {
            f"{one.energy:g}{'FFF' if one.fff else 'X'}"
            for one in facts
            if one.energy and one.radiation != ELECTRONS
        }
        found["energy"] = energies.pop() if len(energies) == 1 else found["energy"]
    if not machine:
        return found
    found["machine"] = machine.pk
    earlier = beam_versions().filter(card__data__machine=machine.pk, card__config__energy=found["energy"])
    if last := earlier.defer("card").first():
        beam = beam_of(last)
        found |= {
            "cgy_per_mu": round(100 * beam.calibration.gy_per_mu, 6),
            "calibration_ssd_mm": beam.calibration.ssd_mm,
            "calibration_depth_mm": beam.calibration.depth_mm,
            "transmission_percent": round(100 * beam.leaves.transmission, 6),
            "gap_mm": beam.leaves.gap_mm,
        }
    return found


def plans_to_tune_on(version: ModelVersion, search: str = "") -> list[Plan]:
    """The newest modulated plans of a beam's linacs that use only its energy, and whose CT has arrived."""
    machines = {origin_on(version.card).machine, *version.scope.machines}
    recent = Plan.objects.filter(machine__in=machines).values("pk")[:PLANS_SEARCHED]
    beams = Beam.objects.filter(plan=OuterRef("pk"))
    plans = (plans_matching(search) if search else Plan.objects.all()).filter(
        Exists(beams.filter(technique__in=MODULATED)),
        ~Exists(beams.filter(~Q(energy=beam_of(version).energy))),
        pk__in=recent,
        structure_set__anatomy__isnull=False,
    )
    return list(plans.select_related("patient", "machine")[:PLANS_OFFERED])


def known_scanners() -> list[str]:
    return sorted({name for _, names in scanners_wanted.send(None) for name in names or () if name})
