import io
from contextlib import suppress
from datetime import date, datetime, timedelta, timezone

import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ml_engine.delivery.treatment_record import RecordedBeam, TreatmentRecord
from ml_engine.errors import InputError
from ml_engine.formats.rtrecord import parse_record
from ml_engine.simulation.record_file import record_bytes
from tests.simulated import MONDAY

BEAMS = (
    RecordedBeam(MONDAY, 1, "Arc 1", 250.5, 4, 1),
    RecordedBeam(MONDAY + timedelta(minutes=2), 2, "Bögen", 99, 4, 1),
)
RECORD = TreatmentRecord("2.25.1", "P-1", "Simulated^One", "2.25.2", "Linac 1", BEAMS)
DELETED = object()


def edited(part, **elements):
    """``part`` is the record itself, its first beam, or that beam's first or last control point."""

    def edit(dataset):
        beam = dataset.TreatmentSessionBeamSequence[0]
        first, last = beam.ControlPointDeliverySequence
        target = {"record": dataset, "beam": beam, "first": first, "last": last}[part]
        for keyword, value in elements.items():
            delattr(target, keyword) if value is DELETED else setattr(target, keyword, value)

    return edit


def read(*edits):
    dataset = pydicom.dcmread(io.BytesIO(record_bytes(RECORD)))
    for edit in edits:
        edit(dataset)
    dataset.save_as(stream := io.BytesIO())
    return parse_record(stream.getvalue())


@pytest.mark.parametrize(
    "record", [RECORD, TreatmentRecord("2.25.1", "P-1", "", "2.25.2", "", (), date(2026, 3, 2), 7)]
)
def test_a_session_and_a_summary_read_as_written(record):
    assert parse_record(record_bytes(record)) == record


@pytest.mark.parametrize(
    "edit",
    [edited("beam", TreatmentDeliveryType=kind) for kind in ("SETUP", "TRMT_PORTFILM", "OPEN_PORTFILM")]
    + [edited("beam", DeliveredPrimaryMeterset="0")],
)
def test_imaging_and_beams_that_gave_nothing_are_left_out(edit):
    assert read(edit).beams == BEAMS[1:]


def test_a_resumed_beam_without_its_total_has_the_rise_of_its_meter():
    resumed = edited("beam", TreatmentDeliveryType="CONTINUATION", DeliveredPrimaryMeterset=DELETED)
    assert read(resumed, edited("first", DeliveredMeterset="200")).beams[0].mu == 50.5
    assert read(resumed, edited("last", DeliveredMeterset="")).beams[0].mu is None
    assert read(edited("record", PrimaryDosimeterUnit="MINUTE")).beams[0].mu is None


def test_times():
    undated = edited("first", TreatmentControlPointDate="")
    assert read(undated, edited("record", TreatmentTime="1430")).beams[0].at == MONDAY.replace(
        hour=14, minute=30
    )
    assert not read(undated, edited("record", TreatmentTime="")).beams[0].has_time
    assert read(edited("first", TreatmentControlPointTime="000000.25")).beams[0].has_time
    zoned = read(edited("record", TimezoneOffsetFromUTC="-0500")).beams[0].at
    assert zoned == datetime(2026, 3, 2, 9, tzinfo=timezone(timedelta(hours=-5)))


@pytest.mark.parametrize(
    ("edits", "words"),
    [
        ([edited("record", Modality="RTPLAN")], "not an RT Treatment Record"),
        ([edited("record", ReferencedRTPlanSequence=[])], "which plan"),
        ([edited("record", TreatmentRecordContentOrigin="SIMULATION")], "simulated delivery"),
        ([edited("record", TreatmentSessionBeamSequence=DELETED)], "no external photon or electron beams"),
        ([edited("first", TreatmentControlPointDate=""), edited("record", TreatmentDate="")], "on which day"),
        ([edited("first", TreatmentControlPointDate="00010101")], "impossible TreatmentControlPointDate"),
        ([edited("beam", DeliveredPrimaryMeterset="-5")], "impossible MU"),
        ([edited("beam", CurrentFractionNumber=2**31 - 1)], "impossible CurrentFractionNumber"),
    ],
)
def test_refusals(edits, words):
    with pytest.raises(InputError, match=words):
        read(*edits)


@given(st.data())
def test_a_damaged_file_is_read_or_refused_and_one_cut_short_loses_no_beam(data):
    whole = record_bytes(RECORD)
    at, byte = data.draw(st.integers(0, len(whole) - 1)), data.draw(st.binary(min_size=1, max_size=1))
    with suppress(InputError):
        assert all(
            beam.mu is None or beam.mu > 0 for beam in parse_record(whole[:at] + byte + whole[at + 1 :]).beams
        )
    with suppress(InputError):
        assert len(parse_record(whole[:at]).beams) == 2
