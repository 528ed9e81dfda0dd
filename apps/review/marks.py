"""How each of a plan's checks stands, in a word."""

from dataclasses import dataclass

from django.db import models


class Check(models.TextChoices):
    """In the order of a row's marks. The values are stored."""

    PLAN = "plan", "Plan"
    DOSE = "dose", "Dose check"
    PREDICTION = "prediction", "Prediction"
    MEASUREMENT = "measurement", "Measurement"
    LOGS = "logs", "Logs"


class State(models.TextChoices):
    """Worst first. The values are stored."""

    FAILED = "failed", "Failed"
    WARNING = "warning", "Needs a look"
    MISSING = "missing", "Missing"
    WAITING = "waiting", "To come"
    PASSED = "passed", "Passed"
    NOT_NEEDED = "not_needed", "Not needed"

    @property
    def tone(self) -> str:
        tones = {
            "failed": "bad",
            "warning": "warn",
            "missing": "unknown",
            "waiting": "info",
            "passed": "good",
        }
        return tones.get(self, "neutral")


@dataclass(frozen=True)
class Mark:
    check: Check
    state: State
    words: str

    @property
    def tone(self) -> str:
        return self.state.tone
