"""The suggested roles of a case's structures, as the options of ``predict_dose`` change them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ml_engine.errors import InputError
from ml_engine.patient.roles import FOR_WANT_OF_A_PTV, RoiRole
from ml_engine.planning.choices import FROM_NAME, RoiChoice
from ml_engine.planning.dvh_goals import is_named

FROM_COMMAND_LINE = "given on the command line"
NamedDose = tuple[str, float, float | None]  # a structure, its dose in Gy, and any weight


class _Roles:
    def __init__(self, suggested: Iterable[RoiChoice]) -> None:
        self.by_name = {choice.name: choice for choice in suggested}

    @property
    def targets(self) -> list[RoiChoice]:
        return [choice for choice in self.by_name.values() if choice.role == RoiRole.TARGET]

    def find(self, name: str) -> RoiChoice:
        alike = [choice for choice in self.by_name.values() if choice.name.casefold() == name.casefold()]
        if name not in self.by_name and len(alike) != 1:
            raise InputError(f"no structure is named {name!r}; there are {', '.join(self.by_name)}")
        return self.by_name.get(name) or alike[0]

    def change(
        self, old: RoiChoice, role: RoiRole | None, dose_gy: float | None = None, weight: float | None = None
    ) -> None:
        is_same = role == old.role
        weight = old.weight if weight is None and is_same else weight
        why = old.why if is_same else FROM_COMMAND_LINE
        self.by_name[old.name] = RoiChoice(old.name, role, dose_gy, weight, why, FROM_COMMAND_LINE)

    def prescribe(self, name: str, dose_gy: float, weight: float | None) -> None:
        if not name and (count := len(self.targets)) != 1:
            raise InputError(
                f'there are {count} targets: name one, as in --prescription NAME=GY, or all, as in "*=GY"'
            )
        pattern = name or "*"
        is_pattern = "*" in pattern and name not in self.by_name
        matched = [each for each in self.targets if is_pattern and is_named(each.name, pattern)]
        for choice in matched or [self.find(name)]:
            self.change(choice, RoiRole.TARGET, dose_gy, weight)

    def drop_stand_ins(self) -> None:
        """Clinical volumes only stood in for a planning target, so they step down once one is named."""
        if any(each.why == FROM_COMMAND_LINE for each in self.targets):
            for each in self.targets:
                if each.why.endswith(FOR_WANT_OF_A_PTV) and each.dose_source != FROM_COMMAND_LINE:
                    why = "a clinical volume, and another target is named"
                    self.by_name[each.name] = RoiChoice(each.name, None, why=why)


def with_default_goals(choice: RoiChoice) -> RoiChoice:
    """The choice without its weight, and without its dose unless that is a prescription."""
    bare = replace(choice, weight=None)
    return bare if choice.role == RoiRole.TARGET else replace(bare, dose_gy=None, dose_source="")


def chosen(
    suggested: Iterable[RoiChoice],
    ignored: Sequence[str],
    limits: Sequence[NamedDose],
    prescriptions: Sequence[NamedDose],
) -> list[RoiChoice]:
    """The choices after these options. Every target must end with a prescription that was not guessed."""
    roles = _Roles(suggested)
    for name in ignored:
        roles.change(roles.find(name), None)
    for name, dose_gy, weight in limits:
        choice = roles.find(name)
        roles.change(choice, RoiRole.BODY if choice.role == RoiRole.BODY else RoiRole.OAR, dose_gy, weight)
    for prescription in prescriptions:
        roles.prescribe(*prescription)
    roles.drop_stand_ins()

    if not roles.targets:
        names = ", ".join(roles.by_name)
        raise InputError(f"no target was recognised among {names}: give --prescription NAME=GY")
    if unstated := [each for each in roles.targets if each.dose_gy is None or each.dose_source == FROM_NAME]:
        names = ", ".join(each.name for each in unstated)
        raise InputError(
            f"the files state no single prescription for {names}: give --prescription NAME=GY or --ignore NAME"
        )
    return list(roles.by_name.values())
