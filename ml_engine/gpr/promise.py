"""The earlier names, until apps.predictions imports from ``sensitivity``."""

from ml_engine.gpr import sensitivity
from ml_engine.gpr.sensitivity import AUDIT_ONE_IN, DRIFT_PLANS, has_drifted, intervals, misses_too_many

__all__ = ["AUDIT_ONE_IN", "DRIFT_PLANS", "has_drifted", "intervals", "misses_too_many"]
disappointment = sensitivity.mean_residual


class Promise(sensitivity.SensitivityClaim):
    @property
    def surprise(self) -> float:
        return self.residual_limit
