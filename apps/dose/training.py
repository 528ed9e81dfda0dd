"""Fine-tuning on the clinic's own plans."""

from collections.abc import Sequence

from apps.accounts.models import User
from apps.dose import selectors
from apps.dose.model_kind import Options
from apps.dose.models import Comparison
from apps.registry.models import ModelVersion, Run, Task
from apps.registry.training import start_run
from ml_engine.errors import InputError

MIN_PATIENTS = 3


def start(
    user: User, name: str, base: ModelVersion, examples: Sequence[Comparison], steps: int, *, simulated: bool
) -> Run:
    if reason := next(filter(None, map(selectors.why_unfit, examples)), ""):
        raise InputError(f"A plan cannot be learned from: {reason}.")
    if (count := len({each.reference.case.person for each in examples})) < MIN_PATIENTS:
        raise InputError(f"Fine-tuning needs plans of at least {MIN_PATIENTS} patients, not {count}.")
    ids = [each.pk for each in examples]
    options = Options(name=name, base=base.pk, examples=ids, steps=steps, simulated=simulated)
    return start_run(user, Task.DOSE, options)
