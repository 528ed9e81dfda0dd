import binascii
import struct
from dataclasses import replace
from datetime import datetime, timedelta, timezone

import numpy as np
import pytest

from ml_engine.delivery import analyse, fluence
from ml_engine.errors import InputError
from ml_engine.formats import LogFiles, group_log_files, parse_log, read_log, trf
from ml_engine.formats.trajectory_file import COLLIMATOR, COUCH, GANTRY, MLC, crc, unpack
from ml_engine.simulation.linac import Faults, deliver
from ml_engine.simulation.log_files import dynalog_files, imaging_files, save, trajectory_files, trf_files
from ml_engine.simulation.plans import simulate_plan

AT = datetime(2026, 3, 2, 23, 59, 59, tzinfo=timezone(timedelta(hours=-5)))
PLAN = replace(simulate_plan(3, "sliding_window", beams=3, size_mm=50), patient_id="P 17", label="Neck")
AGILITY = simulate_plan(3, "step_and_shoot", "agility", 0.1, beams=2, size_mm=40)


def delivered(plan=PLAN, beam=0, **faults):
    return deliver(plan.beams[beam], np.random.default_rng(beam), Faults(**faults))


def same_fluence(a, b, of_peak=1e-4):
    a, b = fluence(a).values, fluence(b).values
    return np.abs(a - b).max() <= of_peak * b.max()


@pytest.mark.parametrize("size", [0, 1, 32766, 32767, 32768, 200_001])
def test_the_quick_crc_is_the_standard_one(size):
    data = np.random.default_rng(size).bytes(size)
    assert crc(data) == binascii.crc_hqx(data, 0xFFFF)


@pytest.mark.parametrize("version", ["2.1", "3.0", "4.0", "5.0", "5.1"])
def test_every_version_reads_alike_even_with_a_clock_and_its_axes_reordered(version):
    field = replace(delivered(), name="Bøst_1:TX", energy="10FFF")
    log = parse_log(
        trajectory_files(PLAN, [field], AT, version=version, sidecar=version < "4", serial="4321")
    )
    assert (log.patient_id, log.plan_uid, log.plan_name, log.version) == ("P 17", PLAN.uid, "Neck", version)
    assert (log.delivered_at, log.machine_serial) == (
        AT.replace(tzinfo=None),
        ("4321" if version >= "4" else ""),
    )
    (read,) = log.fields
    assert (read.name, read.energy) == ("Bøst_1:TX", "10FFF")
    assert read.delivered.total_mu == pytest.approx(field.delivered.total_mu)
    assert same_fluence(read.delivered, field.delivered)
    assert read.planned.gantry_deg == pytest.approx(field.planned.gantry_deg)


def test_three_sub_beams_are_three_fields():
    fields = [delivered(beam=n) for n in range(3)]
    log = parse_log(trajectory_files(PLAN, fields, AT))
    assert [read.beam_number for read in log.fields] == [PLAN.beams[0].number, None, None]
    for read, field in zip(log.fields, fields, strict=True):
        assert same_fluence(read.delivered, field.delivered)
        assert fluence(read.delivered).values.max() <= read.delivered.total_mu + 1e-6
        assert not analyse(read).findings


def test_a_sequence_that_stops_between_beams_says_so():
    waiting = delivered(beam=1)
    still = waiting.planned.at(np.zeros(2))
    waiting = replace(waiting, planned=still, delivered=still, beam_held=np.ones(2, bool))
    (field,) = parse_log(trajectory_files(PLAN, [delivered(), waiting], AT)).fields
    assert [finding.code for finding in analyse(field).findings] == ["beams_not_started"]


def test_a_resumed_beam_whose_meter_starts_again_is_told_by_its_sidecar():
    rest = delivered(start_at=0.75)
    files = trajectory_files(PLAN, [replace(rest, start_mu=0, beam_mu=rest.planned.total_mu)], AT)
    files[list(files)[1]] = list(trajectory_files(PLAN, [rest], AT).values())[1]
    (field,) = parse_log(files).fields
    assert (field.start_mu, field.beam_mu) == pytest.approx((rest.start_mu, rest.beam_mu), abs=0.01)
    assert not field.interrupted


@pytest.mark.parametrize(("mu", "kind"), [(0, "imaging"), (3, "imaging"), (50, "treatment")])
def test_set_up_images_are_imaging_but_more_mu_never_is(mu, kind):
    log = parse_log(imaging_files(PLAN, AT, mu=mu))
    assert (log.kind, len(log.fields), log.imaging_mu) == (kind, mu == 50, mu * (mu < 50))


@pytest.mark.parametrize(("mlc", "row_mm"), [("millennium120", 5), ("hd120", 2.5)])
def test_the_log_names_its_leaf_widths(mlc, row_mm):
    plan = simulate_plan(1, "static", mlc, beams=1)
    field = delivered(plan)
    for delivery in (field.planned, field.delivered):
        delivery.layers[0].x1_mm[:] = delivery.layers[0].x2_mm[:] = 0
        delivery.layers[0].x2_mm[:, 30] = 10
        delivery.jaws_mm[:] = [-50, 50, -50, 50]
    (read,) = parse_log(trajectory_files(plan, [field], AT)).fields
    assert fluence(read.planned).values[:, 205].sum() / read.planned.total_mu == pytest.approx(row_mm)


@pytest.mark.parametrize(
    ("patient", "found"), [("P 17", ("P 17", "Neck", "")), ("P_17", ("", "", "P_17_Neck"))]
)
def test_without_a_sidecar_the_name_gives_the_patient_only_if_it_is_plain(patient, found):
    log = parse_log(trajectory_files(replace(PLAN, patient_id=patient), [delivered()], AT, sidecar=False))
    assert (log.patient_id, log.plan_name, log.patient_and_plan) == found


@pytest.mark.parametrize("separator", [b":", b" : ", b":;", b":,", b'"\t:"'])
def test_a_sidecar_saved_again_reads_alike(separator):
    files = trajectory_files(PLAN, [delivered()], AT)
    name = list(files)[1]
    log = parse_log(files | {name: b"\xef\xbb\xbf" + files[name].upper().replace(b":\t", separator)})
    assert (log.patient_id, log.plan_uid, log.fields[0].beam_number) == (
        "P 17",
        PLAN.uid,
        PLAN.beams[0].number,
    )


@pytest.mark.parametrize("layout", [1, 2, 3, 4])
@pytest.mark.parametrize("label", ["", "1-1/Bröst 頭頸部 " + "long " * 40 + "x"])
def test_a_trf_reads_whatever_its_layout_and_label(layout, label):
    fields = [delivered(AGILITY, n) for n in range(2)]
    log = parse_log(trf_files(fields, AT, label=label, serial="2694", layout=layout))
    assert (log.delivered_at, log.delivered_at.utcoffset()) == (AT, AT.utcoffset())
    assert (log.plan_name, log.machine_serial) == (label, "2694")
    for read, field in zip(log.fields, fields, strict=True):
        assert same_fluence(read.planned, field.planned, of_peak=0.07)


def test_a_trf_cut_at_a_row_is_not_assessed():
    ((name, data),) = trf_files([delivered(AGILITY)], AT).items()
    (field,) = parse_log({name: data[: -100 * (8 + 2 * 331)]}).fields
    assert analyse(field).not_assessed == "the log ends before the beam does"


def test_a_trf_counts_past_the_range_of_int16():
    field = delivered(AGILITY)
    planned = replace(field.planned, mu=field.planned.mu * 4000 / field.planned.total_mu)
    log = parse_log(trf_files([replace(field, planned=planned, delivered=planned, beam_mu=4000)], AT))
    assert [read.delivered.total_mu for read in log.fields] == [4000]


def test_a_dynalog_waits_for_its_partner(tmp_path):
    (a, bank_a), (b, bank_b) = dynalog_files(PLAN, delivered(), AT).items()
    save(tmp_path, {a: bank_a})
    with pytest.raises(InputError, match="waiting for its partner"):
        read_log(tmp_path / a)
    save(tmp_path, {b.upper(): bank_b})
    for name in (a, b.upper()):
        log = read_log(tmp_path / name)
        assert (len(log.fields), log.patient_id, log.plan_uid) == (1, "P 17", PLAN.uid)


@pytest.mark.parametrize(
    "resave",
    [
        lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b",", b";"),
        lambda data: data.replace(b",", b"\t"),
        lambda data: data.replace(b"\n", b",,\n") + b",,,\n\n",
        lambda data: b"\n" + data.replace(b"\n", b"\r").rstrip(),
    ],
)
def test_a_dynalog_saved_again_reads_alike(resave):
    files = dynalog_files(PLAN, delivered(), AT)
    log = parse_log({name: resave(data) for name, data in files.items()})
    assert (log.patient_id, log.plan_uid) == ("P 17", PLAN.uid)
    assert same_fluence(log.fields[0].delivered, parse_log(files).fields[0].delivered, of_peak=0)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_accents_survive_in_every_encoding_of_a_dynalog_or_a_sidecar(encoding):
    plan = replace(PLAN, patient_id="Å17", patient_name="Müller^Zoë", label="Bröst")
    banks = dynalog_files(plan, delivered(), AT)
    log = parse_log({name: data.decode().encode(encoding) for name, data in banks.items()})
    assert (log.patient_id, log.patient_name) == ("Å17", "Müller^Zoë")
    assert same_fluence(log.fields[0].delivered, parse_log(banks).fields[0].delivered, of_peak=0)
    (_, data), (_, sidecar) = trajectory_files(plan, [delivered()], AT).items()
    log = parse_log({"a.bin": data, "a.txt": sidecar.decode().encode(encoding)})
    assert (log.patient_id, log.plan_name, log.plan_uid) == ("Å17", "Bröst", plan.uid)


def with_crc(data):
    return bytes(data[:-2]) + struct.pack("<H", crc(data[:-2]))


def test_accents_in_windows_1252_survive_inside_binary_logs():
    def accented(data):
        return data.replace(b"Brxst", "Bröst".encode("cp1252"))

    ((name, data),) = trf_files([delivered(AGILITY)], AT, label="1/Brxst").items()
    assert parse_log({name: accented(data)}).fields[0].name == "Bröst"
    plan, field = replace(PLAN, label="Brxst"), replace(delivered(), name="Brxst")
    ((name, data),) = trajectory_files(plan, [field], AT, version="4.0", sidecar=False).items()
    log = parse_log({name: with_crc(accented(data))})
    assert (log.plan_name, log.fields[0].name) == ("Bröst", "Bröst")


@pytest.mark.parametrize(
    ("logged", "couch_deg"), [(180, 0), (90, 90), (270, 270), (190, 350), (0, None), (3.4e38, None)]
)
def test_a_couch_angle_in_machine_scale_becomes_iec_unless_no_couch_can_reach_it(logged, couch_deg):
    ((name, data),) = trajectory_files(PLAN, [delivered()], AT, sidecar=False).items()
    unpack(data := bytearray(data)).axes[COUCH][:] = logged
    (read,) = parse_log({name: with_crc(data)}).fields
    assert read.delivered.couch_deg == pytest.approx(couch_deg)


def test_a_halcyon_log_lists_its_28_distal_pairs_first():
    plan = simulate_plan(1, "static", "halcyon", beams=1)
    ((name, data),) = trajectory_files(plan, [delivered(plan)], AT, version="5.0", sidecar=False).items()
    leaves_cm = unpack(data := bytearray(data)).axes[MLC][:, 2:]
    leaves_cm[:] = 0
    leaves_cm[:, 14] = 3  # distal, from y = 0 to 10 mm
    leaves_cm[:, 28 + 14] = 2  # proximal, from y = −5 to 5 mm
    analysis = analyse(parse_log({name: with_crc(data)}).fields[0])
    assert not analysis.not_assessed
    assert analysis.delivered.mu_mm2 / analysis.delivered_mu == pytest.approx(5 * 20, rel=1e-3)


def test_a_trf_without_leaf_guides_is_a_unitys_and_is_never_read_as_an_agilitys():
    ((name, data),) = trf_files([delivered(AGILITY)], AT).items()
    rows = len(data) - (start := data.index(struct.pack("<2h", trf.COUCH_ITEM, trf.ACTUAL)) + 4)
    table = np.frombuffer(data, "<i2", rows // 2, start).reshape(-1, 4 + 331)

    def with_items(items):
        header = data[:start].replace(struct.pack("<2i", 3, 331), struct.pack("<2i", 3, 331 + len(items)))
        listed = np.array([(item, trf.ACTUAL) for item in items], "<i2")
        return {name: header + listed.tobytes() + np.pad(table, ((0, 0), (0, len(items)))).tobytes()}

    assert parse_log(with_items([2227, 2228, 2229, 2064, 2065])).mlc == "agility"
    with pytest.raises(InputError, match="Elekta Unity"):
        parse_log(with_items([2227, 2228, 2229]))


def test_banks_of_two_deliveries_are_refused():
    (a, bank_a), _ = dynalog_files(PLAN, delivered(), AT).items()
    _, (b, bank_b) = dynalog_files(PLAN, delivered(beam=1), AT).items()
    with pytest.raises(InputError, match="banks"):
        parse_log({a: bank_a, b: bank_b})


def test_grouping():
    expected = [
        LogFiles("trajectory", ("p_x_20260302235959.BIN", "P_X_20260303000000.txt")),
        LogFiles("trajectory", ("q_20260302100000.bin",)),
        LogFiles("trajectory", ("q_20260302100001.bin", "q_20260302100001.txt")),
        LogFiles("trajectory", ("late_20260302100001.txt",), "waiting for its log"),
        LogFiles("dynalog", ("one/A1_x.dlg", "one/b1_x.DLG")),
        LogFiles("dynalog", ("two/B1_x.dlg",), "waiting for its partner"),
        LogFiles("trf", ("a.TRF",)),
    ]
    names = [name for group in expected for name in group.names] + ["readme.txt", "._a.bin", "plan.dcm", ""]
    assert set(group_log_files(names)) == set(group_log_files(names[::-1])) == set(expected)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "empty"),
        (lambda data: b"PK" + data, "not a trajectory log"),
        (lambda data: data[:-5000], "cut short"),
        (lambda data: data[:5000] + bytes([data[5000] ^ 1]) + data[5001:], "checksum"),
        (lambda data: data[:184] + struct.pack("<i", 2**31 - 1) + data[188:], "cut short"),
        (lambda data: data[:16] + b"9" + data[17:], "version '9.0'"),
    ],
)
def test_a_damaged_trajectory_log_is_refused_with_its_cause(damage, cause):
    ((name, data),) = trajectory_files(PLAN, [delivered()], AT, sidecar=False).items()
    with pytest.raises(InputError, match=cause):
        parse_log({name: damage(data)})


def test_the_modified_iec_scale_changes_only_the_angles():
    plan = simulate_plan(5, "vmat", beams=1, size_mm=40)
    field = delivered(plan)
    ((name, data),) = trajectory_files(plan, [field], AT, sidecar=False).items()
    data = bytearray(data)
    axes = unpack(data).axes  # views of the bytes
    axes[GANTRY][:, 0] = np.column_stack([field.planned.gantry_deg, field.delivered.gantry_deg])
    axes[COLLIMATOR][:] = 30
    struct.pack_into("<i", data, 44 + 8 * len(axes), 2)
    (read,) = parse_log({name: with_crc(data)}).fields
    assert read.delivered.gantry_deg == pytest.approx(field.delivered.gantry_deg, abs=1e-3)
    assert read.delivered.collimator_deg == pytest.approx(30)
    assert read.delivered.jaws_mm == pytest.approx(field.delivered.jaws_mm, abs=1e-3)
    assert same_fluence(read.delivered, field.delivered)
