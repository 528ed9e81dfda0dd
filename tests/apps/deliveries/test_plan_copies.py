import dataclasses
from contextlib import suppress

import numpy as np

from apps.deliveries.plan_copies import pack, unpack
from ml_engine.errors import InputError
from ml_engine.formats import parse_plan
from ml_engine.simulation.plan_file import plan_bytes
from ml_engine.simulation.plans import simulate_plan


def exactly(value):
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if dataclasses.is_dataclass(value):
        return type(value), {name: exactly(part) for name, part in vars(value).items()}
    return tuple(map(exactly, value)) if isinstance(value, tuple) else value


def test_simulated_beams_come_back_bit_for_bit():
    for technique, mlc in (("dynamic_wedge", "millennium120"), ("step_and_shoot", "halcyon")):
        beams = parse_plan(plan_bytes(simulate_plan(1, technique, mlc, beams=1))).beams
        assert exactly(unpack(pack(beams))) == exactly(beams)


def test_real_beams_come_back_bit_for_bit(real_data):
    read = []
    for path in real_data.glob("plans/*.dcm"):
        with suppress(InputError):
            read.append(parse_plan(path.read_bytes()).beams)
    assert len(read) >= 13
    assert all(exactly(unpack(pack(beams))) == exactly(beams) for beams in read)
