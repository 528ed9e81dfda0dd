"""Which structure is a target, an organ or the body, as far as names, types and prescriptions tell."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from ml_engine.patient.anatomy import Anatomy, Region, outline_body, unused_name

FOR_WANT_OF_A_PTV = ", and there is no PTV"
_BODY = re.compile(r"(body|external|extern|patient|outer ?contour|outline)( ?\d| contour)?")
_PLANNING_TARGET = re.compile(r"(?<![a-z])[a-z]?ptv")
_CLINICAL_TARGET = re.compile(r"(?<![a-z])i?[cgi]tv")
_TARGET = re.compile(r"target")
# "Lungs-GTV" is how a lung's limits are stated, whereas "Rectum-PTV" only steers an optimiser.
_LESS_TUMOUR = re.compile(r"(?<=[a-z]{2})(?<!tv) ?(-|minus) ?i?[gi]tv.*")
# TG-263 starts an aid's name with z or an underscore.
_AID = re.compile(
    r"^(z(?!yg)|_|ns[_ ])|[a-z0-9]{2} ?(-|minus|sub|excl)[ _]?[pcgi]tv|[+!]|\d ?%"
    r"|(?<![a-z])(ring|shell|opti?(?![_ ]?n(e?rve?)?s?(?![a-z]))"
    r"|avoid(ance)?|dummy|help|tuning|aux|temp|eval|prv|overlap|hot|cold|nt|rvr"
    r"|couch[a-z]*|table|bolus|wire|bbs?|marker|fiducials?|clips?|iso(dose|cent(er|re))?|dose|block|artifacts?"
    r"|normal ?tissue|(?<=tv[_ ])(all|total|sum))(?![a-z])"
    # Shells on which fall-off is judged, and the joins and overlaps of other structures.
    r"|(?<![a-z])(d ?\d+ ?cm|r50|rind|rim|fall ?off|gradient|borders?|anti|inside|outside|union)(?![a-z])"
    r"|tv[\d_ ]*wall|tv[_ ]?\d+[_ ]?(and|&)[_ ]?([pcg]tv)?[_ ]?\d|[a-z0-9][_ ](in|out|not)[_ ]?[pcgi]tv"
)
_MARGIN = re.compile(r"\d ?[cm]m(?![a-z])")
_AID_KINDS = {
    *("SUPPORT", "FIXATION", "BOLUS", "MARKER", "ISOCENTER", "REGISTRATION", "CONTROL", "DOSE_REGION"),
    *("CONTRAST_AGENT", "IRRAD_VOLUME", "TREATED_VOLUME", "BRACHY_CHANNEL", "BRACHY_ACCESSORY"),
}


class RoiRole(StrEnum):
    TARGET = "target"
    OAR = "oar"
    BODY = "body"


@dataclass(frozen=True)
class StatedDose:
    """A dose that an RT Plan states for the whole course."""

    is_target: bool  # a prescription; else an organ's limit
    dose_gy: float
    number: int | None  # of its structure
    description: str

    def is_for(self, region: Region) -> bool:
        if self.number is not None:
            return self.number == region.number
        return self.description.casefold() == region.name.casefold()


def _words(name: str) -> str:
    """Lower case, with "PTVopt" and "CordPRV" taken apart."""
    return re.sub(r"(?<=[a-z]{2})(?=[A-Z])|(?<=TV)(?=[a-z]{3})", " ", name).lower()


def words_of(name: str) -> str:
    """A name in lower-case words, without the tumour that is taken from an organ such as "Lungs-GTV"."""
    return _LESS_TUMOUR.sub("", _words(name))


def body_of(regions: Iterable[Region]) -> Region | None:
    """The region that outlines the body: one typed EXTERNAL if there is one, and of several the largest."""
    bodies = [each for each in regions if each.kind == "EXTERNAL" or _BODY.fullmatch(_words(each.name))]
    return max(bodies, key=lambda each: (each.kind == "EXTERNAL", each.inside.sum()), default=None)


def with_body(anatomy: Anatomy) -> Anatomy:
    """The anatomy, with a body outlined on the CT if none was drawn."""
    if body_of(anatomy.regions):
        return anatomy
    body = Region.of(
        unused_name("BODY (outlined)", anatomy.regions), outline_body(anatomy.hu), kind="EXTERNAL"
    )
    note = "The structure set has no body, so one was outlined on the CT. It may take in the couch."
    return replace(anatomy, regions=(*anatomy.regions, body), notes=(*anatomy.notes, note))


def guess_roles(
    regions: Sequence[Region], stated: Sequence[StatedDose] = ()
) -> list[tuple[RoiRole | None, str]]:
    """Each region's role, or none for a planning aid, and the reason. There need be no target."""
    body = body_of(regions)
    guesses = [("body", "the body's outline") if each is body else _guess(each, stated) for each in regions]
    roles = {"body": RoiRole.BODY, "target": RoiRole.TARGET, "organ": RoiRole.OAR, "clinical": RoiRole.TARGET}
    remark = FOR_WANT_OF_A_PTV
    if any(kind == "target" for kind, _ in guesses):
        del roles["clinical"]
        remark = ", and there is a planning target"
    return [(roles.get(kind), why + remark if kind == "clinical" else why) for kind, why in guesses]


def _guess(region: Region, stated: Sequence[StatedDose]) -> tuple[str, str]:
    words = words_of(region.name)
    prescribed = [dose for dose in stated if dose.is_target and dose.is_for(region)]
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
    if _MARGIN.search(words):
        return "aid", "a planning aid, named for a margin"
    if region.kind == "PTV":
        return "target", "typed PTV"
    if _TARGET.search(words) or prescribed:
        return "clinical", "named as a target"
    return "organ", f"typed {region.kind}" if region.kind else "neither a target nor an aid"
