from dataclasses import replace
from datetime import datetime

import numpy as np
import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from apps.audit.models import Entry
from apps.scans import demo, selectors, services
from apps.scans.coverage import coverage
from apps.scans.models import Description, FactorTable, Preparation, ScanSet, Step
from apps.scans.review import SetReview
from apps.scans.services.preparations import prepare, undo
from apps.scans.signals import set_changed
from ml_engine.errors import InputError
from ml_engine.formats.scans import parse_scans, write_scans
from ml_engine.profiles.metrics import profile_metrics
from ml_engine.simulation.scans import SimulatedLinac, Tank, depth_dose, profile
from tests.pages import form_in

AT = datetime(2024, 3, 5, 9)  # noqa: DTZ001
WHOLE = depth_dose(SimulatedLinac(), 100, Tank(noise=0), np.random.default_rng(0), measured_at=AT)
UPPER = replace(WHOLE, position_mm=WHOLE.position_mm[:61], signal=WHOLE.signal[:61])
LOWER = replace(WHOLE, position_mm=WHOLE.position_mm[50:], signal=WHOLE.signal[50:] / 2)
FACTORS = {"beam": "6 MV", "kind": "total", "depth_mm": 100, "ssd_mm": 900, "typed": "5 0.9\n10 1"}
pytestmark = pytest.mark.django_db


def a_profile(off_mm=0.0, field_mm=100, depth_mm=50, linac=None, **facts):
    facts = {"detector": "IBA CC13", "measured_at": AT} | facts
    rng = np.random.default_rng(0)
    scan = profile(linac or SimulatedLinac(), field_mm, depth_mm, demo._CHAMBER, Tank(), rng, **facts)
    return replace(scan, position_mm=scan.position_mm + off_mm)


def mcc(*scans):
    return write_scans(scans, "mcc")


def fresh(scan_set):
    return ScanSet.objects.get(pk=scan_set.pk)


def on_all(user, scan_set, kind, *more):
    return prepare(user, scan_set, [row.pk for row in selectors.prepared_scans(scan_set)], kind, *more)


def only(scan_set):
    (row,) = selectors.prepared_scans(scan_set)
    return row


def test_steps_follow_the_correction_and_any_one_can_be_undone(physicist, add):
    scan_set = add(mcc(a_profile(off_mm=1.5)))
    before = only(scan_set)
    for step in (["centre"], ["shift", 0.4], ["smooth", 10]):
        on_all(physicist, scan_set, *step)
    row = only(scan_set)
    assert row.final_metrics.centre_mm == pytest.approx(0.4, abs=0.02)
    assert row.final.corrected and row.final_metrics.penumbra_mm < row.metrics.penumbra_mm - 2
    assert (row.points, row.correction) == (before.points, before.correction)
    undo(physicist, scan_set, [Step.objects.first().pk])
    assert only(scan_set).done == "shifted by +0.4 mm, smoothed over 10 mm"
    assert only(scan_set).final_metrics.centre_mm == pytest.approx(1.9, abs=0.05)
    undo(physicist, scan_set, Step.objects.values_list("pk", flat=True))
    np.testing.assert_array_equal(only(scan_set).final.signal, before.final.signal)
    with pytest.raises(InputError, match="already undone"):
        undo(physicist, scan_set, [Step.objects.first().pk])
    actions = Entry.objects.filter(action__startswith="scans.prepar").values_list("action", flat=True)
    assert sorted(actions) == ["scans.preparation_undone"] * 2 + ["scans.prepared"] * 3


def test_preparing_first_and_naming_the_detector_later_gives_the_same(physicist, add, run_jobs):
    scan_set = add(mcc(a_profile(off_mm=1.5, detector=None)))
    on_all(physicist, scan_set, "centre")
    on_all(physicist, scan_set, "symmetrise")
    assert not only(scan_set).final.corrected
    services.answer(physicist, scan_set.files.get(), Description(detector="IBA CC13"))
    run_jobs()
    row = only(scan_set)
    assert row.final.corrected and row.final_metrics.penumbra_mm < row.metrics.penumbra_mm - 2
    assert abs(row.final_metrics.centre_mm) < 0.01 and row.done.endswith("symmetrised")


def test_a_step_is_not_carried_to_other_points(physicist, add, run_jobs):
    scan = a_profile(field_mm=30)
    data = "\n".join(f"{x},{y}" for x, y in zip(scan.position_mm, scan.signal, strict=True)).encode()
    scan_set = add(data, Description(unit="cm"))
    on_all(physicist, scan_set, "shift", 5)
    services.answer(physicist, scan_set.files.get(), Description(unit="mm"))
    run_jobs()
    assert only(scan_set).done == ""
    assert (
        "1 of 1 scans with a preparation that can no longer be done." in SetReview(fresh(scan_set)).concerns
    )


def test_a_file_that_runs_against_iec_is_shifted_in_iec_sense(physicist, add):
    scan_set = add(mcc(a_profile(off_mm=1)).replace(b"LEFT_RIGHT", b"RIGHT_LEFT"))
    on_all(physicist, scan_set, "shift", 3)
    assert profile_metrics(only(scan_set).final.oriented()).centre_mm == pytest.approx(2, abs=0.05)
    assert only(scan_set).final_metrics.centre_mm == pytest.approx(-2, abs=0.05)  # as all the file's metrics


def test_a_join_across_files_follows_them(physicist, physicist_client, add, run_jobs):
    scan_set = add(mcc(UPPER))
    lower = services.import_scan_file(mcc(LOWER), "deep.mcc", scan_set=scan_set).file
    assert "1 depth dose is in parts" in physicist_client.get(scan_set.get_absolute_url()).text
    prepare(physicist, scan_set, [lower.scans.get().pk], "join")
    run_jobs()
    ratio = WHOLE.signal[200] / WHOLE.signal[100]
    assert only(scan_set).final_metrics.pdd_20_10 == pytest.approx(ratio, abs=1e-4)
    assert f"{ratio:.3f}" in physicist_client.get("/scans/trends/?metric=pdd_20_10").text
    assert "This part was joined into" in physicist_client.get(lower.scans.get().get_absolute_url()).text
    (exported,) = parse_scans(SetReview(fresh(scan_set)).export("w2cad", "all", ""))
    assert exported.position_mm[-1] == 300 and exported.processing[0].startswith("joined")

    services.withdraw_file(physicist, lower, "Wrong day")
    assert only(scan_set).final.position_mm[-1] == 60
    assert "deeper part is no longer in the set" in physicist_client.get(scan_set.get_absolute_url()).text
    services.restore_file(physicist, lower, "Right day")
    assert only(scan_set).final.position_mm[-1] == 300
    services.move_file(physicist, lower, other := ScanSet(name="Other"), "Wrong set")
    assert (only(scan_set).final.position_mm[-1], only(other).final.position_mm[0]) == (60, 50)


def test_preparing_hides_no_fault_from_a_comparison_or_a_trend(physicist, physicist_client, add):
    baseline = add(mcc(a_profile()))
    scan_set = add(mcc(a_profile(off_mm=3, linac=SimulatedLinac(slope_per_mm=2e-4))), baseline=baseline)
    on_all(physicist, scan_set, "centre")
    on_all(physicist, scan_set, "symmetrise")
    assert SetReview(fresh(scan_set)).lines[0].verdict[0].startswith("Outside")
    trend = physicist_client.get("/scans/trends/?metric=centre_mm&export=csv").text
    assert str(only(scan_set).correction.metrics.centre_mm) in trend
    page = physicist_client.get(scan_set.get_absolute_url() + "?kind=depth").text
    assert "Showing 0 of 1" in page and "Outside: " in page


def test_an_accepted_or_exported_set_is_reopened_with_a_reason(physicist, physicist_client, add):
    scan_set, heard = add(mcc(a_profile(off_mm=1))), []
    services.accept(physicist, scan_set, "", seen=scan_set.evidence)
    physicist_client.get(f"/scans/{scan_set.pk}/export/?format=csv&content=all")
    assert not fresh(scan_set).is_changed_since_export
    with pytest.raises(InputError, match="give a reason"):
        on_all(physicist, scan_set, "centre")

    def hear(scan_set, **kwargs):
        heard.append(scan_set)

    set_changed.connect(hear)
    on_all(physicist, scan_set, "centre", None, "The tank was off centre")
    assert heard == [scan_set] and fresh(scan_set).status == "Changed since accepted"
    assert "changed since it was last exported" in physicist_client.get(scan_set.get_absolute_url()).text


def test_only_what_the_filter_shows_is_prepared(physicist, physicist_client, add):
    ten = SimulatedLinac(energy=10)
    scan_set = add(mcc(a_profile(linac=ten), a_profile(), a_profile(field_mm=40), WHOLE))
    url = scan_set.get_absolute_url()
    assert "Showing 3 of 4" in physicist_client.get(url).text
    assert "along one axis" in physicist_client.post(url + "prepare/", {"kind": "shift", "shift_mm": 1}).text
    assert "None of these" in physicist_client.post(url + "prepare/", {"kind": "join"}).text
    stale = form_in(physicist_client.get(url + "prepare/"), "Prepare")
    page = physicist_client.post(url + "prepare/?field=100×100 mm", {"kind": "centre"}, follow=True).text
    assert "1 scan(s) left out, because it is a depth dose" in page and "Showing 2 of 4" in page
    assert [bool(row.done) for row in selectors.scans_of(scan_set)] == [False, True, False, False]
    assert "Nothing was saved" in stale.submit("Prepare", kind="smooth").text
    assert Preparation.objects.count() == 1


def test_output_factors_are_replaced_and_never_overwritten(physicist_client, add):
    scan_set = add(mcc(WHOLE))
    url = f"/scans/{scan_set.pk}/factors/"
    unclear = SimpleUploadedFile("of.csv", b"5,0.5\n20,0.8")
    assert (
        "does not give the unit" in physicist_client.post(url, FACTORS | {"typed": "", "file": unclear}).text
    )
    physicist_client.post(url, FACTORS)
    assert "already has" in physicist_client.post(url, FACTORS | {"typed": "5 0.8\n10 1"}).text
    (first,) = selectors.output_factors(scan_set, "6 MV")
    assert (
        first.factors == {(50, 50): 0.9, (100, 100): 1} and fresh(scan_set).revision == scan_set.revision + 1
    )

    form, colleagues = (
        form_in(physicist_client.get(f"/scans/factors/{first.pk}/"), "Save") for _ in range(2)
    )
    form.submit("Save", ssd_mm=1000)
    assert "have since been changed" in colleagues.submit("Save", depth_mm=50).text
    (second,) = selectors.output_factors(scan_set)
    assert (second.factors, second.ssd_mm, second.depth_mm) == (first.factors, 1000, 100)
    assert FactorTable.objects.get(pk=first.pk).ssd_mm == 900


def test_the_grid_shows_what_is_missing(add):
    scans = [
        a_profile(),
        a_profile(axis="inline"),
        a_profile(depth_mm=100),
        a_profile(field_mm=40, depth_mm=100, axis="inline"),
        a_profile(axis="diagonal"),
        UPPER,
    ]
    table = FactorTable(kind="total", entries=[(40, 40, 0.87)])
    grid = coverage(selectors.prepared_scans(add(mcc(*scans))), [table])
    assert grid.headings == ["Depth dose", "50 mm", "100 mm", "Output factor"]
    assert {row.name: [cell.words for cell in row.cells] for row in grid.rows} == {
        "40×40 mm": ["Missing", "Missing", "No crossline", "0.870"],
        "100×100 mm": ["Partial", "Both", "No inline", "Missing"],
    }
    assert (grid.gaps, grid.left_out) == (6, 1)
