import numpy as np
import pytest

from ml_engine.delivery import analyse
from ml_engine.delivery.faults import Part, faults, leaf_name, parts_of
from ml_engine.delivery.sound_logs import SOUND_LOGS
from ml_engine.formats import read_log
from ml_engine.simulation.linac import Faults, deliver
from tests.simulated import a_plan

STILL, MOVING = a_plan(beams=1).beams[0], a_plan(beams=1, technique="sliding_window").beams[0]


def causes(field, beam=None):
    result = analyse(field, beam)
    (layer,) = result.leaves
    stored_mm = np.array([layer.rms_mm, layer.p95_mm, layer.mean_mm], np.float16).astype(float)
    return result, faults(result, stored_mm, result.limits)


@pytest.mark.parametrize(
    ("wrong", "said"),
    [
        ({}, []),
        ({"stop_at": 0.5}, []),
        ({"leaf_offsets_mm": {(1, 30): 2}}, ["Leaf A31, 2 mm too open"]),
        ({"leaf_offsets_mm": {(0, 29): 20}}, ["Leaf B30, 20 mm too open"]),  # which moves its bank's mean
        (
            {"leaf_offsets_mm": {(0, 28): -1.5, (1, 30): 2}},
            ["Leaf A31, 2 mm too open", "Leaf B29, 1.5 mm too closed"],
        ),
        (
            {"leaf_offsets_mm": {(1, pair): 2 for pair in range(28, 32)}},
            ["Leaf bank A, 4 leaves up to 2 mm off (RMS)"],
        ),
        ({"bank_offset_mm": (0, 1.5)}, ["Leaf bank A, 1.5 mm too open"]),
        (
            {"bank_offset_mm": (0, 1.5), "leaf_offsets_mm": {(1, 30): 3}},
            ["Leaf A31, 4.5 mm too open", "Leaf bank A, 1.5 mm too open"],
        ),
        ({"jaw_offset_mm": (0, 0, 3, 0)}, ["Jaw Y1, 3 mm off"]),
        ({"mu_scale": 0.97, "gantry_offset_deg": 0.7}, ["Output, 3% too few MU", "Gantry, 0.7° off"]),
    ],
)
def test_findings_are_traced_to_their_parts(wrong, said):
    result, found = causes(deliver(STILL, np.random.default_rng(0), Faults(**wrong)), STILL)
    assert [fault.words for fault in found] == said
    explained = {code for fault in found for code in fault.codes}
    assert {one.code for one in result.findings} - explained <= {"interrupted"}
    assert not found or found[0].level == result.findings[0].level


def test_a_slow_leaf_is_named():
    field = deliver(MOVING, np.random.default_rng(0), Faults(slow_leaves_mm_s={(1, 30): 1}))
    assert [fault.name for fault in causes(field)[1]] == ["Leaf A31"]


def test_each_vendor_has_its_own_names():
    assert [leaf_name(0, 0, 60), leaf_name(1, 59, 60), leaf_name(1, None, 60)] == [
        "Leaf B1",
        "Leaf A60",
        "Leaf bank A",
    ]
    assert [leaf_name(1, 27, 57), leaf_name(1, 28, 57)] == ["Leaf A28 (distal)", "Leaf A1 (proximal)"]
    assert [Part("jaw", 3).name(60), Part("jaw", 3).name(80)] == ["Jaw Y2", "Diaphragm X1"]
    for pairs in (0, 40, 57, 60, 80):
        assert len({part.name(pairs) for part in parts_of(pairs)}) == len(parts_of(pairs))


def test_an_elekta_leaf_has_the_name_of_its_column_in_the_file(real_data, tmp_path):
    """Item 2460 is leaf 1 of bank Y1, and part 220 is its error in tenths of a millimetre."""
    data = bytearray(min((real_data / "logs/with-plan/elekta").glob("*.trf")).read_bytes())
    at = 0
    for _ in range(4):
        at += 1 + data[at]
    layout, count = np.frombuffer(data, "<i4", 2, at + 8)
    items = np.frombuffer(data, "<i2", 2 * count, at + 16).reshape(-1, 2).tolist()
    clock = 0 if layout == 1 else 4
    table = np.frombuffer(data, "<i2", offset=at + 16 + 4 * count).reshape(-1, clock + count)
    table[:, clock + items.index([2460 + 37, 220])] -= 50
    (path := tmp_path / "edited.trf").write_bytes(data)
    assert [fault.name for fault in causes(read_log(path).fields[0])[1]] == ["Leaf Y1-38"]


def test_the_reference_ranges_are_those_of_the_real_logs(real_data):
    patterns = {"trajectory": "*.bin", "trf": "*.trf", "dynalog": "A*.dlg"}
    for log_format, reference in SOUND_LOGS.items():
        logs = map(read_log, (real_data / "logs").rglob(patterns[log_format]))
        summaries = [analyse(field).summary() for log in logs for field in log.fields]
        assert len(summaries) == reference.fields
        for key, stated in reference.ranges.items():
            values = [value for one in summaries if (value := getattr(one, key)) is not None]
            values = [max(value.values()) if isinstance(value, dict) else value for value in values]
            assert (min(values), max(values)) == pytest.approx(stated, abs=0.001), key
