"""What a run was asked to do: to fit a beam, or to tune one's leaf gap."""

from django.template.defaultfilters import pluralize
from pydantic import BaseModel, ConfigDict

from apps.registry.kinds import Facts, RunOptions
from ml_engine.commissioning.inputs import FitInputs


class FitRequest(BaseModel):
    model_config = ConfigDict(frozen=True)

    machine: int
    sets: tuple[tuple[int, int], ...]  # each scan set's id and revision
    factor_table: int | None
    inputs: FitInputs


class TuningRequest(BaseModel):
    model_config = ConfigDict(frozen=True)

    version: int
    name: str  # of that version
    plans: tuple[int, ...]
    measured_gy: tuple[float, ...]  # at each plan's isocentre in one fraction; empty for their planned doses


class BeamOptions(RunOptions):
    fit: FitRequest | None = None
    tuning: TuningRequest | None = None

    def facts(self) -> Facts:
        if self.tuning:
            count, kind = len(self.tuning.plans), "measured" if self.tuning.measured_gy else "planned"
            return [
                ("Beam", self.tuning.name),
                ("Leaf gap", f"Tuned on {count} {kind} dose{pluralize(count)}"),
            ]
        assert self.fit
        count = len(self.fit.sets)
        return [("Beam", self.fit.inputs.name), ("Made from", f"{count} scan set{pluralize(count)}")]
