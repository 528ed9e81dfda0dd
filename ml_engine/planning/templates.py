"""A starting set of goals for each treatment site. A clinic must check them against its own protocols."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ml_engine.errors import InputError
from ml_engine.patient.roles import RoiRole
from ml_engine.planning.choices import RoiChoice
from ml_engine.planning.dvh_goals import DoseGoal, parse_goal
from ml_engine.planning.names import standard_name

_MAX_FRACTION_GY = 2.2  # which admits an integrated boost such as 66 Gy in 30
_QUANTEC = "The organ limits are QUANTEC's (Marks et al. 2010), with each maximum taken as D0.03cc."
# What serves where an organ was not drawn under its own name. Each holds the organ.
_STAND_INS = {
    "SpinalCord": "SpinalCanal",
    **dict.fromkeys(("OpticChiasm", "OpticNrv_L", "OpticNrv_R"), "OpticPathway"),
}


@dataclass(frozen=True, eq=False)
class Template:
    key: str
    label: str
    assumes: str
    source: str
    prescriptions_gy: tuple[float, float]  # the least and the most that its limits are meant for
    organs: Mapping[str, tuple[str, ...]]  # goals by TG-263 name
    coverage: str = "D95% >= 100%"  # of every target
    hot_spot: str = "D2% <= 110%"  # of the highest targets only, since a lower one borders on them
    model_site: str = ""

    def goals_for(self, choices: Sequence[RoiChoice]) -> tuple[DoseGoal, ...]:
        """The goals under these structures' own names. An organ that is not among them keeps its TG-263 name."""
        targets = [each for each in choices if each.role == RoiRole.TARGET]
        lines = [f"{each.name}: {self.coverage}" for each in targets]
        lines += [f"{each.name}: {self.hot_spot}" for each in targets if each.dose_gy == _highest_gy(choices)]
        for organ, goals in self.organs.items():
            names = _drawn_as(organ, choices) or _drawn_as(_STAND_INS.get(organ, organ), choices) or [organ]
            lines += [f"{name}: {goal}" for name in names for goal in goals]
        return tuple(map(parse_goal, dict.fromkeys(lines)))

    def caution(self, choices: Sequence[RoiChoice], fractions: int | None = None) -> str:
        """A warning if the prescription, in so many fractions, is not one that the limits are meant for."""
        (least_gy, most_gy), dose_gy = self.prescriptions_gy, _highest_gy(choices)
        if dose_gy is None:
            return ""
        is_hypofractionated = fractions and dose_gy / fractions > _MAX_FRACTION_GY
        if least_gy <= dose_gy <= most_gy and not is_hypofractionated:
            return ""
        course = f"{dose_gy:g} Gy" + f" in {fractions} fraction{'s' * (fractions != 1)}" * bool(fractions)
        return (
            f"The template is not meant for a prescription of {course}, so meeting its limits "
            f"does not show that an organ is safe. {self.assumes}"
        )


def _highest_gy(choices: Sequence[RoiChoice]) -> float | None:
    return max(
        (each.dose_gy for each in choices if each.role == RoiRole.TARGET and each.dose_gy), default=None
    )


def _drawn_as(organ: str, choices: Sequence[RoiChoice]) -> list[str]:
    organs = [each.name for each in choices if each.role == RoiRole.OAR]
    return [name for name in organs if standard_name(name) == organ]


def _paired(organ: str, *goals: str) -> dict[str, tuple[str, ...]]:
    return {f"{organ}_L": goals, f"{organ}_R": goals}


def _conventional(key: str, label: str, least_gy: float, most_gy: float, **rest: object) -> Template:
    assumes = f"It assumes a whole course of {least_gy:g} to {most_gy:g} Gy, in fractions of 1.8 to 2 Gy."
    facts = {"assumes": assumes, "source": _QUANTEC, "prescriptions_gy": (least_gy, most_gy)}
    return Template(key, label, **facts | rest)  # type: ignore[arg-type]


_CORD, _BRAINSTEM = {"SpinalCord": ("D0.03cc < 50 Gy",)}, {"Brainstem": ("D0.03cc < 54 Gy",)}
TEMPLATES = {
    template.key: template
    for template in (
        _conventional(
            "head-and-neck",
            "Head and neck",
            54,
            72,
            organs={
                **_CORD,
                **_BRAINSTEM,
                **_paired("Parotid", "Dmean < 25 Gy"),
                "Larynx": ("Dmean < 44 Gy",),
                "Musc_Constrict": ("Dmean < 50 Gy",),
                "Esophagus": ("Dmean < 34 Gy",),
            },
            model_site="head-and-neck",
        ),
        _conventional(
            "prostate",
            "Prostate",
            64,
            81,
            organs={
                "Rectum": ("V50Gy < 50%", "V60Gy < 35%", "V65Gy < 25%", "V70Gy < 20%", "V75Gy < 15%"),
                "Bladder": ("V65Gy < 50%", "V70Gy < 35%", "V75Gy < 25%", "V80Gy < 15%"),
                **_paired("Femur_Head", "V50Gy < 10%"),
            },
            source="The rectum's and bladder's limits are QUANTEC's (Marks et al. 2010), and the femurs' are RTOG's.",
        ),
        _conventional(
            "breast",
            "Breast",
            45,
            66,
            # The lung's limits are for the treated side. The other lung meets them with ease.
            organs={
                **_paired("Lung", "V20Gy < 15%", "V10Gy < 35%", "V5Gy < 50%"),
                "Heart": ("Dmean < 4 Gy", "V25Gy < 10%"),
            },
            coverage="D95% >= 95%",
            source="The heart's V25Gy is QUANTEC's. The other limits are RTOG 1005's, for 50 Gy in 25 fractions.",
        ),
        _conventional(
            "lung",
            "Lung",
            54,
            74,
            organs={
                **_CORD,
                "Lungs": ("V20Gy <= 30%", "Dmean <= 20 Gy"),
                "Heart": ("Dmean < 26 Gy", "V30Gy < 46%"),
                "Esophagus": ("Dmean < 34 Gy", "V35Gy < 50%", "V50Gy < 40%"),
            },
        ),
        _conventional(
            "brain",
            "Brain",
            45,
            60,
            organs={
                **_BRAINSTEM,
                "OpticChiasm": ("D0.03cc < 55 Gy",),
                **_paired("OpticNrv", "D0.03cc < 55 Gy"),
                **_paired("Cochlea", "Dmean < 45 Gy"),
            },
        ),
        Template(
            "tg119",
            "TG-119 C-shape",
            "It assumes the test phantom and its prescription of 50 Gy.",
            "The goals are those of the easier C-shape in AAPM TG-119.",
            (50, 50),
            {"Core": ("D10% < 25 Gy",)},
            coverage="D95% >= 50 Gy",
            hot_spot="D10% < 55 Gy",
        ),
    )
}


def template_named(name: str) -> Template:
    """A template by its key or label, however that is spaced and capitalised."""

    def plain(text: str) -> str:
        return "".join(filter(str.isalnum, text.lower().replace("&", "and")))

    for template in TEMPLATES.values():
        if plain(name) in (plain(template.key), plain(template.label)):
            return template
    raise InputError(f"there is no such template; choose from {', '.join(TEMPLATES)}")
