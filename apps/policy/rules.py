"""What a policy says: its classes of plan, what each needs, and which patients are machine tests."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from fnmatch import translate
from functools import lru_cache
from itertools import combinations

from django.db import models
from django.utils.text import get_text_list

from apps.machines.models import Machine, technique_choices
from ml_engine.criteria import Criteria
from ml_engine.identifiers import name_key

MODULATED = ("step_and_shoot", "sliding_window", "vmat")


class Measure(models.TextChoices):
    """In order of strictness. The values are stored."""

    NEVER = "never", "No measurement"
    UNLESS_CLEARED = "unless_cleared", "A measurement, unless a commissioned model clears the plan"
    ALWAYS = "always", "Always a measurement"


@lru_cache(maxsize=64)
def _any_of(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(translate(name_key(one).replace("[", "[[]")) for one in patterns))


def matches(patient_id: str, patterns: Iterable[str]) -> bool:
    """In a pattern, * is any text and ? is one character. fnmatch never backtracks, so none can hang."""
    wanted = name_key(patient_id)
    return bool(wanted and _any_of(tuple(patterns)).fullmatch(wanted))


@dataclass(frozen=True)
class Needs:
    dose_check: bool = False
    logs: bool = False
    prediction: bool = False
    measurement: Measure = Measure.NEVER
    criteria: str = ""  # such as "2%/2mm", with its tolerance; without them, the machine's limits alone
    tolerance_percent: float | None = None
    signature: bool = False  # a physicist signs even when every check has passed

    @classmethod
    def strictest(cls, several: Sequence["Needs"]) -> "Needs":
        """What satisfies each of them."""
        gammas = [Criteria.from_label(one.criteria) for one in several if one.criteria]
        tightest = gammas and Criteria(
            min(one.dose_percent for one in gammas), min(one.distance_mm for one in gammas)
        )
        return cls(
            any(one.dose_check for one in several),
            any(one.logs for one in several),
            any(one.prediction for one in several),
            max((one.measurement for one in several), key=list(Measure).index, default=Measure.NEVER),
            tightest.label if tightest else "",
            max((one.tolerance_percent for one in several if one.tolerance_percent), default=None),
            any(one.signature for one in several),
        )

    @property
    def strictness(self) -> tuple[int, bool, int]:
        asked = self.dose_check + self.logs + self.prediction + self.signature
        return list(Measure).index(self.measurement), bool(self.criteria), asked

    @property
    def words(self) -> str:
        measurement = "a measurement"
        if self.measurement == Measure.UNLESS_CLEARED:
            measurement += " unless a commissioned model clears it"
        elif self.criteria:
            measurement += f" of at least {self.tolerance_percent:g}% at {self.criteria}"
        asked = {
            "a dose check": self.dose_check,
            "a prediction": self.prediction,
            measurement: self.measurement != Measure.NEVER,
            "a signature": self.signature,
            "logs": self.logs,
        }
        return str(get_text_list([name for name, is_asked in asked.items() if is_asked], "and"))


@dataclass(frozen=True)
class PlanClass:
    """A plan is of this class if it meets every condition. An empty condition holds for any plan."""

    name: str
    needs: Needs = field(default_factory=Needs)
    techniques: tuple[str, ...] = ()
    machine_ids: tuple[int, ...] = ()
    from_dose_gy: float | None = None  # in one fraction
    patient_patterns: tuple[str, ...] = ()

    @property
    def takes_any_plan(self) -> bool:
        return not (self.techniques or self.machine_ids or self.from_dose_gy or self.patient_patterns)

    def overlaps(self, other: "PlanClass") -> bool:
        """Whether one plan may fit both. Patterns are taken to, since that cannot be told."""
        pairs = ((self.techniques, other.techniques), (self.machine_ids, other.machine_ids))
        return all(not ours or not theirs or set(ours) & set(theirs) for ours, theirs in pairs)

    def conditions(self, machine_names: Mapping[int, str]) -> str:
        techniques = {key: name.lower() for key, name in technique_choices().items()}
        techniques |= {"arc": "fixed-aperture arc", "vmat": "VMAT"}
        said = []
        if self.techniques:
            said.append(f"the technique is {_either(techniques[one] for one in self.techniques)}")
        if self.machine_ids:
            said.append(f"the machine is {_either(machine_names[pk] for pk in self.machine_ids)}")
        if self.from_dose_gy:
            said.append(f"a fraction gives {self.from_dose_gy:g} Gy or more")
        if self.patient_patterns:
            said.append(f"the patient ID is like {_either(self.patient_patterns)}")
        return "; ".join(said) or "any other plan"


def _either(names: Iterable[str]) -> str:
    return str(get_text_list(list(names), "or"))


@dataclass(frozen=True)
class Rules:
    classes: tuple[PlanClass, ...]  # the first that fits decides, and the last takes any plan
    test_patterns: tuple[str, ...] = ()  # the IDs of machine-test patients
    go_live_on: date | None = None
    overdue_tests_stop_clearance: bool = False  # a linac's scheduled tests of leaves and output

    def is_machine_test(self, patient_id: str) -> bool:
        return matches(patient_id, self.test_patterns)

    def names_in_full(self, patient_id: str) -> bool:
        """Whether it gives that machine test's very ID, and not only a pattern that fits."""
        return name_key(patient_id) in map(name_key, self.test_patterns)

    @property
    def described(self) -> list[tuple[PlanClass, str]]:
        """Each class with its conditions in words."""
        names = dict(Machine.objects.values_list("pk", "name"))
        return [(one, one.conditions(names)) for one in self.classes]

    @property
    def cautions(self) -> list[str]:
        """Where the order of the classes lets a plan off something. That may be meant, so it is only said."""
        return [
            f"A plan that fits both {first.name} and {later.name} will need only {first.needs.words}, "
            f"because {first.name} comes first."
            for first, later in combinations(self.classes, 2)
            if first.overlaps(later) and Needs.strictest([first.needs, later.needs]) != first.needs
        ]

    @property
    def lines(self) -> list[str]:
        """The whole policy, in sentences."""
        said = [f"{one.name} ({conditions}) needs {one.needs.words}." for one, conditions in self.described]
        if self.test_patterns:
            said.append(f"Patients with an ID like {_either(self.test_patterns)} are machine tests.")
        if self.go_live_on:
            said.append(f"Plans from before {self.go_live_on} were verified without the platform.")
        if self.overdue_tests_stop_clearance:
            said.append("No model clears a plan on a linac whose leaf or output test is overdue.")
        return said


_STEREOTACTIC = Needs(True, True, False, Measure.ALWAYS, "2%/2mm", 95.0, signature=True)
OFFERED = Rules(
    classes=(
        PlanClass(
            "Stereotactic",
            _STEREOTACTIC,
            ("step_and_shoot", "sliding_window", "arc", "vmat"),
            from_dose_gy=5.0,
        ),
        # A single palliative fraction of 8 Gy from fixed fields is not stereotactic.
        PlanClass("Stereotactic, fixed fields", _STEREOTACTIC, from_dose_gy=8.5),
        PlanClass("Modulated", Needs(True, True, False, Measure.UNLESS_CLEARED, signature=True), MODULATED),
        PlanClass("Unmodulated", Needs(dose_check=True, logs=True)),
    ),
    test_patterns=("QA_*", "QA-*", "QA *", "* QA", "ZZZ*", "QQQ*", "*PHANTOM*"),
    overdue_tests_stop_clearance=True,
)
