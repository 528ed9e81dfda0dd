"""Stored fields and results with chosen values, without the cost of analysing logs."""

from datetime import UTC, date, datetime, time, timedelta
from functools import cache
from uuid import uuid4

import numpy as np

from apps.deliveries.models import Field, FieldDetail, Log, ReadSettings
from apps.dose_checks.models import Basis, DeliveredDose, DoseCheck, Inputs, Volumes
from apps.files.services import store
from apps.measurements.models import Measurement
from apps.plans.services import stand_in
from apps.predictions.models import Prediction
from apps.registry.models import ModelVersion
from ml_engine.delivery import analyse
from ml_engine.delivery.limits import Limits
from ml_engine.delivery.matching import field_signature
from ml_engine.dose_check.delivered_results import CourseBasis, DeliveredLimits
from ml_engine.dose_check.results import PlanCheck
from ml_engine.formats import parse_log
from ml_engine.patient.grid import Grid
from tests.simulated import a_plan, log_of

START = date(2025, 3, 3)  # a Monday


def day(number):
    return START + timedelta(days=number)


def noon(number, minutes=0):
    return datetime.combine(day(number), time(12), UTC) + timedelta(minutes=minutes)


@cache
def analysed():
    """Of one clean field. It stands in for every field's own."""
    log = parse_log(log_of(a_plan(beams=1)))
    return {"summary": analyse(log.fields[0]).summary(), "signature": field_signature(log, log.fields[0])}


class Records:
    def __init__(self, machine):
        self.machine, self.rng = machine, np.random.default_rng(0)
        self.plan = stand_in(machine, "P1", "", "", "Prostate")

    def field(self, at, offsets_mm=None, pairs=60, **columns):
        columns = {"machine": self.machine, "technique": "vmat", "energy": "6X", "holds": 0} | columns
        mean_mm = self.rng.normal(0, 0.005, (2, pairs))
        for leaf, offset_mm in (offsets_mm or {}).items():
            mean_mm[leaf] += offset_mm
        rms_mm = np.hypot(mean_mm, 0.04)
        log = Log.objects.create(
            machine=columns["machine"],
            key=uuid4().hex,
            files={},
            read_with=ReadSettings.of(self.machine),
            format="trajectory",
            kind="treatment",
            delivered_at=at,
            has_own_time=True,
        )
        usual = {"whole": True, "resumed": False, "verdict": "clean", "leaf_rms_mm": rms_mm.max(), "mcs": 0.3}
        field = Field.objects.create(
            log=log, index=0, delivered_at=at, plan=self.plan, link="none", **usual | columns
        )
        packed = np.stack([rms_mm, 2 * rms_mm, mean_mm]).astype("<f2").tobytes()
        FieldDetail.objects.create(field=field, limits=Limits(), leaf_errors=packed, **analysed())
        return field

    def drifting(self, days=25, onset=12, leaf=(1, 29)):
        return [self.field(noon(n), {leaf: 0.02 * max(n - onset, 0)}) for n in range(days)]

    def predict(self, field, rate, version=None):
        version = version or ModelVersion.objects.get(task="gpr", shipped=True)
        return Prediction.objects.create(
            field=field, revision=field.revision, version=version, rate_3_2=rate, rate_2_2=rate - 5
        )

    def measure(self, at, rate, **columns):
        usual = {
            **{"dose_percent": 3, "distance_mm": 2, "cutoff_percent": 10, "normalisation": "global"},
            **{"device": "EPID", "source": "entered", "plan": self.plan, "verdict": "passed"},
            **{"tolerance_percent": 95, "action_percent": 90, "limit_criteria": "3%/2mm"},
        }
        return Measurement.objects.create(measured_at=at, pass_rate=rate, **usual | columns)

    def _of_dose(self, plan, **columns):
        sampled = CourseBasis(key="", fractions={}, prescription_gy={}, structures=(), reference="planned")
        plan = plan or self.plan
        basis = Basis.objects.create(
            plan=plan, inputs=Inputs("", ""), prepared=store(b"basis"), sampled=sampled
        )
        usual = {"machine": self.machine, "technique": "vmat", "energy": "6X", "is_commissioned": True}
        return {"plan": plan, "basis": basis, "sentence": "In words."} | usual | columns

    def check(self, at, target_percent, gamma=99.0, plan=None, **columns):
        usual = {
            "verdict": "passed",
            "gamma_criteria": "3%/2 mm, global, 10% cut-off",
            "inputs": Inputs("", ""),
            "beams": (),
            "volumes": Volumes(Grid((1, 1, 1), (1, 1, 1), (0, 0, 0)), {}),
            "result": PlanCheck(
                verdict="passed", sentence="", is_commissioned=True, fractions=1, prescription_gy=2
            ),
        }
        figures = {"at": at, "target_difference_percent": target_percent, "gamma_pass_rate": gamma}
        return DoseCheck.objects.create(**figures, **self._of_dose(plan, **usual | columns))

    def delivered(self, at, target_percent, plan=None, **columns):
        usual = {
            "verdict": "within",
            "key": uuid4().hex,
            "number": 1,
            "field_ids": [],
            "is_of_a_course": True,
            "revisions": [],
        }
        usual |= dict.fromkeys(("is_irregular", "is_from_before", "in_water"), False)
        figures = {"at": at, "target_percent": target_percent, "worst_percent": target_percent}
        return DeliveredDose.objects.create(
            limits=DeliveredLimits(), **figures, **self._of_dose(plan, **usual | columns)
        )
