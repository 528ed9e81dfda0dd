from typing import Any

from django import forms

from apps.core.forms import ProseField
from ml_engine.errors import InputError
from ml_engine.planning.dvh_goals import MAX_GOAL_LENGTH, MAX_GOALS, DoseGoal, parse_goals

EXAMPLES = "PTV*: D95% >= 95%\nSpinal cord: D0.03cc < 45 Gy\nLung*: V20Gy < 30%\nParotid*: Dmean < 26 Gy"


class GoalsField(forms.CharField):
    """DVH goals as text, one a line. It cleans to the goals."""

    def __init__(self, *, customary: bool = False, **kwargs: Any) -> None:
        self.customary = customary
        super().__init__(
            required=False,
            max_length=MAX_GOALS * MAX_GOAL_LENGTH,
            widget=forms.Textarea({"rows": 14, "placeholder": EXAMPLES, "spellcheck": "false"}),
            help_text="Write one goal a line: the structure's name, a colon, and the goal for the whole course. "
            "In a name, * stands for anything. A dose in % is a share of the prescription.",
            **kwargs,
        )

    def clean(self, value: Any) -> tuple[DoseGoal, ...]:
        try:
            return parse_goals(super().clean(value), customary=self.customary)
        except InputError as error:
            raise forms.ValidationError(str(error)) from None


class GoalsForm(forms.Form):
    goals = GoalsField()
    reason = ProseField(label="Reason for the change")
