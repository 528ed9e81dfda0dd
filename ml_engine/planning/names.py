"""The AAPM TG-263 name of an organ, from the names that clinics give it."""

import re

from ml_engine.patient.roles import words_of

# Each pattern must match the whole name, less its side and spaces, so "Cord_PRV" and "Parotid-PTV" match none.
_SINGLE = {
    "Bladder": r"(urinary)?bladder",
    "Brain": r"(whole)?brain",
    "Brainstem": r"brainstem",
    "Cavity_Oral": r"oralcav(ity)?|cavityoral",
    "Esophagus": r"o?esophagus",
    "GreatVes": r"greatves(sels?)?",
    "Heart": r"heart",
    "Larynx": r"larynx",
    "Bone_Mandible": r"(bone)?mandible",
    "Musc_Constrict": r"(musc|pharyngeal|pharynx)?constrict(ors?)?",
    "OpticChiasm": r"(optic)?chiasma?",
    "OpticPathway": r"optic(pathways?|structures|apparatus)",
    "PenileBulb": r"penilebulb",
    "Rectum": r"rectum",
    "SpinalCanal": r"spinalcanal",
    "SpinalCord": r"(spinal)?cord|myelon",
    "Trachea": r"trachea",
}
_PAIRED = {  # by the name of one and of both
    ("Cochlea", "Cochlea"): r"cochlea[es]?",
    ("Eye", "Eyes"): r"(eye|globe)s?",
    ("Femur_Head", "Femur_Heads"): r"(fem(ur|oral)?head|headoffemur)s?",
    ("Lens", "Lens"): r"lens(es)?",
    ("Lung", "Lungs"): r"lungs?",
    ("OpticNrv", "OpticNrv"): r"opt(ic)?(nrv|nerve|n)s?",
    ("Parotid", "Parotids"): r"(glnd)?parotid(gland)?s?",
}
_SIDES = {"l": "L", "lt": "L", "left": "L", "r": "R", "rt": "R", "right": "R"}
_BOTH = {"both", "total", "bilateral", "bilat", "combined"}


def standard_name(name: str) -> str:
    """Such as Parotid_L for "Lt Parotid", or blank for an unknown organ, a part of one, or one with a margin.

    Lungs less the tumour, on which their limits are stated, count as the lungs.
    """
    spaced = re.sub(r"(?<![A-Za-z])([LR])(?=[A-Z][a-z])", r"\1 ", name)
    text = re.sub(r"(?<=[a-z]{3})\d$", "", words_of(spaced))  # a copy's number, as in HEART4
    words = re.findall(r"[^\W_]+|[+~^]", text)
    sides = {_SIDES[word] for word in words if word in _SIDES}
    organ = "".join(word for word in words if word not in _SIDES and word not in _BOTH)
    for (one, both), pattern in _PAIRED.items():
        if re.fullmatch(pattern, organ):
            return f"{one}_{sides.pop()}" if len(sides) == 1 else both
    return next(
        (known for known, pattern in _SINGLE.items() if not sides and re.fullmatch(pattern, organ)), ""
    )
