"""The text of a case's DVH goals, into which templates and the clinic's goals are merged."""

import re
from dataclasses import dataclass


def _subjects(lines: list[str]) -> set[str]:
    return set(map(_subject, lines))


def _subject(line: str) -> str:
    """What a goal is about: all that comes before its limit, and whether that is a floor or a ceiling."""
    plain = "".join(line.casefold().split()).replace("≤", "<").replace("≥", ">")
    return "".join(re.split("([<>])", plain)[:2])


@dataclass(frozen=True)
class GoalsText:
    """Lines that were typed or changed always stay, and no second goal is added for what one of them limits."""

    lines: list[str]
    filled: list[str]  # what the template last gave

    @classmethod
    def of(cls, text: str, filled: str) -> "GoalsText":
        return cls(*([line.strip() for line in each.splitlines() if line.strip()] for each in (text, filled)))

    @property
    def own(self) -> list[str]:
        filled = set(self.filled)
        return [line for line in self.lines if line not in filled]

    def with_template(self, offered: list[str], *, restore: bool) -> "GoalsText":
        """These lines in place of the last template's. Those that were deleted come back only to ``restore``."""
        deleted = set() if restore else set(self.filled) - set(self.lines)
        taken, shown = _subjects(self.own), set(self.filled) & set(self.lines)
        wanted = [
            line for line in offered if line in shown or not (line in deleted or _subject(line) in taken)
        ]
        is_unchanged = sorted([*wanted, *self.own]) == sorted(self.lines)  # then the order is kept too
        return GoalsText(self.lines if is_unchanged else [*wanted, *self.own], offered)

    def with_clinic(self, offered: list[str]) -> "GoalsText":
        """The clinic's limit takes the place of a template's."""
        taken = _subjects(self.own)
        added = [line for line in offered if _subject(line) not in taken]
        replaced = _subjects(added)
        return GoalsText(
            [*(line for line in self.lines if _subject(line) not in replaced), *added], self.filled
        )
