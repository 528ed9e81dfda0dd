import csv

import pytest

from ml_engine.delivery import fluence
from ml_engine.formats import read_log, read_plan


def expected(real_data, folder):
    with (real_data / folder / "expected.csv").open() as file:
        return list(csv.DictReader(file))


def test_every_log_gives_its_expected_totals(real_data):
    rows = expected(real_data, "logs")
    assert len(rows) == 62
    for row in rows:
        log = read_log(real_data / row["file"])
        assert log.kind == row["kind"], row
        if row["fields"]:
            assert len(log.fields) == int(row["fields"]), row
        if row["delivered_mu"]:
            mu = log.imaging_mu + sum(field.delivered.total_mu for field in log.fields)
            assert mu == pytest.approx(float(row["delivered_mu"]), abs=0.011), row
        if row["fluence_mu_mm2"]:
            total = sum(fluence(field.delivered).mu_mm2 for field in log.fields)
            assert total == pytest.approx(float(row["fluence_mu_mm2"]), rel=0.01), row
        assert not any(
            f.interrupted or f.start_mu or f.truncated or f.beams_not_started for f in log.fields
        ), row


def test_every_plan_gives_its_expected_beams(real_data):
    rows = expected(real_data, "plans")
    names = {row["file"] for row in rows}
    assert len(names) == 17
    for name in names:
        plan = read_plan(real_data / name)
        wanted = [row for row in rows if row["file"] == name]
        assert [beam.number for beam in plan.beams] == [int(row["beam"]) for row in wanted], name
        assert not plan.unread_beams, name
        for beam, row in zip(plan.beams, wanted, strict=True):
            assert beam.delivery.total_mu == pytest.approx(float(row["mu"]), abs=0.011), row
            assert fluence(beam.delivery).mu_mm2 == pytest.approx(float(row["fluence_mu_mm2"]), rel=0.005), (
                row
            )
