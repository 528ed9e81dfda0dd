import html
import re

import numpy as np
import pytest

from apps.deliveries.metrics import Metrics
from apps.deliveries.models import Field
from apps.deliveries.services.storing import Batch
from apps.files.services import store_all
from apps.plans.services import import_plan
from ml_engine.delivery import analyse, fluence
from ml_engine.delivery.replay import replay
from ml_engine.formats import parse_log
from ml_engine.simulation.plan_file import plan_bytes
from tests.simulated import MONDAY, a_plan, log_of

PLAN = a_plan(beams=1)
A31 = {"leaf_offsets_mm": {(1, 30): 2}}


@pytest.fixture
def stored(machine):
    import_plan(plan_bytes(PLAN))

    def stored(*logs):
        """The field of the last log."""
        batch = Batch()
        batch.store([batch.prepare(machine, store_all(files), MONDAY) for files in logs])
        return Field.objects.latest("pk")

    return stored


def text_of(client, field, part=""):
    page = client.get(field.get_absolute_url() + part).text
    return " ".join(html.unescape(re.sub(r"<script.*?</script>|<[^>]*>", " ", page, flags=re.S)).split())


def test_the_largest_difference_is_that_of_the_map(stored, physicist_client):
    field = stored(log := log_of(PLAN, **A31))
    logged = parse_log(log).fields[0]
    planned, delivered = (fluence(one).values for one in (logged.planned, logged.delivered))
    said = re.search(r"largest difference is (\S+)%", text_of(physicist_client, field, "explorer/"))
    assert float(said[1]) == pytest.approx(100 * (delivered - planned).max() / planned.max(), abs=0.1)
    assert float(said[1]) > 10 > field.detail.summary.plan.fluence_percent


def test_a_resumed_beam_shows_its_own_fault_and_not_the_part_that_it_lacks(stored, physicist_client):
    sound = stored(log_of(PLAN, stop_at=0.5))
    faulty = stored(log_of(PLAN, minute=3, start_at=0.5, **A31))
    assert "✕" not in (page := text_of(physicist_client, sound))
    assert "No findings" in page and "of this part 100.0%" in page
    said = re.search(r"largest difference is (\S+)%", text_of(physicist_client, sound, "explorer/"))
    assert abs(float(said[1])) < 5
    assert "Action level Leaf A31, 2 mm too open. See incident" in (page := text_of(physicist_client, faulty))
    assert "no fault" not in page and "Out of tolerance" not in page
    assert re.search(r"difference is \d.*y = [0-4]\.5 mm", text_of(physicist_client, faulty, "explorer/"))


def test_only_the_figure_at_fault_is_marked_and_usual_ranges_leave_faults_out(stored):
    faulty = stored(*(log_of(PLAN, day=day) for day in range(4)), log_of(PLAN, day=9, **A31))
    assert (
        Metrics(faulty).delivery[2].usual == "0.008 to 0.061 mm"
    )  # the reference, while its own are too few
    stored(log_of(PLAN, day=4), log_of(PLAN, day=10, **A31))
    shown = {one.name: one for one in Metrics(faulty).delivery}
    assert [name for name, one in shown.items() if one.tone] == [
        "Worst leaf, RMS error",
        "Worst leaf, 95th percentile error",
    ]
    assert re.fullmatch(r"0\.0\d\d to 0\.0\d\d mm", shown["Worst leaf, RMS error"].usual)
    assert shown["Worst leaf, RMS error"].usual != "0.008 to 0.061 mm"
    assert shown["MU error"].note == "Tolerance 1%, action level 2%"
    assert {one.usual for one in Metrics(faulty).complexity} == {""}  # one beam is no range


@pytest.mark.parametrize("dynalog", [False, True])
def test_the_replay_shows_the_errors_that_were_judged(dynalog):
    plan = a_plan(beams=1, technique="sliding_window")
    result = analyse(parse_log(log_of(plan, dynalog=dynalog, leaf_offsets_mm={(0, 30): -1})).fields[0])
    frames, (layer,) = replay(result.field, result.technique), result.leaves
    judged = np.isfinite(layer.max_mm)
    assert np.fmax.reduce(np.abs(frames.error_mm))[judged] == pytest.approx(layer.max_mm[judged], abs=1e-4)
    assert np.median(frames.error_mm[:, 0, 30]) == pytest.approx(-1, abs=0.2)
    assert np.isnan(frames.error_mm[:, :, 0]).all()
