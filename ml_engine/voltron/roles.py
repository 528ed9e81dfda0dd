"""Which outline is a target, an organ or the body: suggested from names and plans, then chosen by a person."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from ml_engine.delivery.model import StatedDose
from ml_engine.errors import InputError
from ml_engine.voltron.anatomy import Anatomy, Region
from ml_engine.voltron.case import Case, Goal, GoalKind, Role, Structure
from ml_engine.voltron.goals import make_case
from ml_engine.voltron.grid import Vector, vector

FROM_NAME = "read from its name"
_BODY = re.compile(r"(body|external|extern|patient|outer ?contour|outline)( ?\d| contour)?")
_PLANNING_TARGET = re.compile(r"(?<![a-z])[a-z]?ptv")
_CLINICAL_TARGET = re.compile(r"(?<![a-z])i?[cgi]tv")
_TARGET = re.compile(r"target")
# "Lungs-GTV" is how a lung's limits are stated, whereas "Rectum-PTV" only steers an optimiser.
_LESS_TUMOUR = re.compile(r"(?<=[a-z]{2})(?<!tv) ?(-|minus) ?i?[gi]tv.*")
# TG-263 starts an aid's name with z or an underscore.
_AID = re.compile(
    r"^(z(?!yg)|_|ns[_ ])|[a-z0-9]{2} ?(-|minus|sub|excl)[ _]?[pcgi]tv|[+!]|\d ?%"
    r"|(?<![a-z])(ring|shell|opti?|avoid(ance)?|dummy|help|tuning|aux|temp|eval|prv|overlap|hot|cold|nt|rvr"
    r"|couch[a-z]*|table|bolus|wire|bbs?|marker|fiducials?|clips?|iso(dose|cent(er|re))?|dose|block|artifacts?"
    r"|normal ?tissue|(?<=tv[_ ])(all|total|sum))(?![a-z])"
)
_AID_KINDS = {
    *("SUPPORT", "FIXATION", "BOLUS", "MARKER", "ISOCENTER", "REGISTRATION", "CONTROL", "DOSE_REGION"),
    *("CONTRAST_AGENT", "IRRAD_VOLUME", "TREATED_VOLUME", "BRACHY_CHANNEL", "BRACHY_ACCESSORY"),
}


@dataclass(frozen=True)
class Intent:
    """What a plan asks for."""

    label: str
    doses: tuple[StatedDose, ...] = ()
    gantry_deg: tuple[float, ...] = ()  # empty when refused
    isocentre_mm: Vector | None = None  # on the couch, like the case's grid
    refusal: str = ""  # why the model does not cover its beams
    caution: str = ""


@dataclass(frozen=True)
class Choice:
    name: str
    role: Role | None  # none: left out
    dose_gy: float | None = None  # a target's prescription; an organ's limit, or none for the default
    weight: float | None = None  # the goal's penalty, or none for the default
    why: str = field(default="", compare=False)  # this role
    dose_source: str = field(default="", compare=False)


def _words(name: str) -> str:
    """Lower case, with "PTVopt" and "CordPRV" taken apart."""
    return re.sub(r"(?<=[a-z]{2})(?=[A-Z])|(?<=TV)(?=[a-z]{3})", " ", name).lower()


def body_of(regions: Iterable[Region]) -> Region | None:
    bodies = [each for each in regions if each.kind == "EXTERNAL" or _BODY.fullmatch(_words(each.name))]
    return max(bodies, key=lambda each: (each.kind == "EXTERNAL", each.inside.sum()), default=None)


def suggest(anatomy: Anatomy, plans: Sequence[Intent] = ()) -> tuple[Choice, ...]:
    """A choice per region. A prescription that no file states is left open, or marked ``FROM_NAME``."""
    if any(region.role for region in anatomy.regions):
        return tuple(_archived(region, anatomy.goals) for region in anatomy.regions)
    stated = [dose for plan in plans for dose in plan.doses]
    own = {region.name: [dose for dose in stated if _names(dose, region)] for region in anatomy.regions}
    body = body_of(anatomy.regions)
    guesses = [
        ("body", "the body's outline") if region is body else _guess(region, own[region.name])
        for region in anatomy.regions
    ]
    has_planning_target = any(kind == "target" for kind, _ in guesses)
    roles = {"body": Role.BODY, "target": Role.TARGET, "organ": Role.OAR}
    roles |= {} if has_planning_target else {"clinical": Role.TARGET}
    targets = sum(roles.get(kind) == Role.TARGET for kind, _ in guesses)
    unclaimed = [d for d in stated if d.is_target and not any(d in doses for doses in own.values())]

    choices = []
    for region, (kind, why) in zip(anatomy.regions, guesses, strict=True):
        role = roles.get(kind)
        doses = [dose for dose in own[region.name] if role and dose.is_target == (role == Role.TARGET)]
        if role == Role.TARGET and targets == 1:
            doses = doses or [dose for dose in unclaimed if dose.number is None]
        dose_gy, source = None, ""
        if len(values := sorted({dose.dose_gy for dose in doses})) == 1:
            dose_gy, source = values[0], "stated by the RT Plan"
            if all(dose.number is None for dose in doses):  # so it is this structure's only by inference
                source += f" for {doses[0].description or 'an unnamed site'}, not tied to a structure"
        elif values:
            source = f"stated as {' and '.join(f'{value:g}' for value in values)} Gy"
        elif role == Role.TARGET and (dose_gy := _dose_in_name(region.name)):
            source = FROM_NAME
        if kind == "clinical":
            why += ", and there is a planning target" if has_planning_target else ", and there is no PTV"
        choices.append(Choice(region.name, role, dose_gy, None, why, source))
    return tuple(choices)


def _names(dose: StatedDose, region: Region) -> bool:
    if dose.number is not None:
        return dose.number == region.number
    return dose.description.casefold() == region.name.casefold()


def _guess(region: Region, doses: list[StatedDose]) -> tuple[str, str]:
    words = _LESS_TUMOUR.sub("", _words(region.name))
    prescribed = [dose for dose in doses if dose.is_target]
    if any(dose.number is not None for dose in prescribed):
        return "target", "the RT Plan prescribes to it"
    if region.kind == "EXTERNAL" or _BODY.fullmatch(words):
        return "aid", "a second outline of the body"
    if region.kind in _AID_KINDS:
        return "aid", f"a planning aid, typed {region.kind}"
    if _AID.search(words):
        return "aid", "a planning aid, by its name"
    if _PLANNING_TARGET.search(words):
        return "target", "named as a PTV"
    if _CLINICAL_TARGET.search(words) or region.kind in ("CTV", "GTV"):
        return "clinical", "a clinical target volume"
    if region.kind == "PTV":
        return "target", "typed PTV"
    if _TARGET.search(words) or prescribed:
        return "clinical", "named as a target"
    return "organ", f"typed {region.kind}" if region.kind else "neither a target nor an aid"


def _dose_in_name(name: str) -> float | None:
    """PTV70, PTV_59.4 and PTV_7000, but not PTV2 or PTV_10mm."""
    found = re.findall(r"(?<![\d.,])(\d+(?:[.,]\d+)?)(?![\d.,]| ?[cm]m)", name.lower())
    numbers = [float(number.replace(",", ".")) for number in found]
    doses_gy = [n if n < 100 else n / 100 for n in numbers if 15 <= n < 100 or 800 <= n < 10000]
    return doses_gy[0] if len(doses_gy) == 1 else None


def _archived(region: Region, goals: tuple[Goal, ...]) -> Choice:
    kind = GoalKind.DEVIATION if region.role == Role.TARGET else GoalKind.OVERDOSE
    own = [goal for goal in goals if goal.structure == region.name]
    goal = next((goal for goal in own if goal.kind == kind), None)
    dose_gy = region.prescription_gy or (goal.dose_gy if goal else None)
    source = "stated by the archive" if own else "the archive sets it no goal"
    return Choice(
        region.name, region.role, dose_gy, goal.penalty if goal else None, "as in the archive", source
    )


def check_choices(choices: Sequence[Choice], cut_off: Iterable[str] = ()) -> None:
    """What can be checked without the volumes. ``cut_off`` names the regions that reach past the CT."""
    targets = [choice for choice in choices if choice.role == Role.TARGET]
    if not targets:
        raise InputError("no structure is a target")
    if open_ended := [target.name for target in targets if not target.dose_gy]:
        raise InputError(f"no prescription is given for {', '.join(open_ended)}")
    if beyond := {target.name for target in targets} & set(cut_off):
        raise InputError(f"target {min(beyond)} reaches past the CT: some slices may be missing")


def build_case(anatomy: Anatomy, choices: Sequence[Choice], isocentre_mm: Vector | None = None) -> Case:
    """The case that these choices describe. What an archive states holds wherever they leave it as it is."""
    check_choices(choices, (region.name for region in anatomy.regions if region.cut_off))
    regions = {region.name: region for region in anatomy.regions}
    used = [(choice, regions[choice.name]) for choice in choices if choice.role]
    same_roles = len(used) == len(regions) and all(choice.role == region.role for choice, region in used)
    structures = [
        Structure(
            choice.name,
            Role(choice.role or ""),
            region.mask(anatomy.grid.shape),
            choice.dose_gy if choice.role == Role.TARGET else None,
            region.priority if same_roles else None,
        )
        for choice, region in used
    ]
    limits_gy = {c.name: c.dose_gy for c, _ in used if c.role != Role.TARGET and c.dose_gy is not None}
    grid, centre_mm = anatomy.grid, isocentre_mm or anatomy.isocentre_mm
    case = make_case(anatomy.hu, grid.spacing_mm, grid.origin_mm, structures, centre_mm, limits_gy)

    kept = {c.name for c, region in used if anatomy.goals and c == _archived(region, anatomy.goals)}
    weights = {choice.name: choice.weight for choice, _ in used if choice.weight is not None}
    goals = [goal for goal in anatomy.goals if goal.structure in kept] + [
        replace(goal, penalty=weights.get(goal.structure, goal.penalty))
        for goal in case.goals
        if goal.structure not in kept
    ]
    order = [structure.name for structure in case.structures]
    goals.sort(key=lambda goal: order.index(goal.structure))
    return replace(case, goals=tuple(goals), isocentre_mm=vector(rounded(case.isocentre_mm)))


def rounded(isocentre_mm: Iterable[float]) -> list[float]:
    """To 0.1 mm. Files round it differently, and the optimiser would make tenths of a Gy of that."""
    return [round(value, 1) + 0.0 for value in isocentre_mm]
