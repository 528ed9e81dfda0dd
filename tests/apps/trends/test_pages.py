import csv
import io
import json
import re
from html import unescape

import openpyxl
import pytest
from django.utils import timezone

from apps.audit.models import Signature
from apps.audit.services import sign
from apps.machines.models import Machine
from apps.machines.services import record_service
from apps.registry.models import ModelVersion
from apps.review.models import Step
from apps.trends import services
from ml_engine.bundles import Card
from tests.apps.trends.rows import day, noon
from tests.support import PASSWORD

PERIOD = {"since": day(0), "until": day(30)}


@pytest.fixture
def get(physicist_client):
    def get(path, **query):
        while services.rebuild_next_quarter():
            pass
        return physicist_client.get(path, query or None)

    return get


def traces(page):
    """Each chart's traces, by the chart's description and the trace's name."""
    found = re.findall(r'role="figure" aria-label="(.*?)".*?json">(.*?)</script>', page.text)
    return {
        unescape(name): {one.get("name"): one for one in json.loads(text)["data"]} for name, text in found
    }


def exported(response):
    return list(csv.DictReader(io.StringIO(response.content.decode("utf-8-sig"))))


def test_means_are_weighted_by_fields_and_follow_the_filters(records, get):
    other = Machine.objects.create(name="Linac 2")
    for holds in (1, 2, 9):
        records.field(noon(0), holds=holds, energy="6X" if holds < 9 else "10X")
    records.field(noon(0), holds=20, machine=other, technique="static")

    def means(line, **query):
        rows = exported(get("/trends/", export="csv", **PERIOD | query))
        return {row[line]: float(row["Holds mean"]) for row in rows}

    assert means("Machine") == means("Machine", since=day(-200)) == means("Machine", since=day(-900))
    assert means("Machine") == {"Linac 1": 4, "Linac 2": 20}
    assert means("Technique", machine=records.machine.pk) == {"VMAT": 4}
    assert means("Energy", by="energy", technique="vmat") == {"6X": 1.5, "10X": 9}
    assert means("Machine", energy="10X") == {"Linac 1": 9}


def test_a_worst_point_leads_to_its_field_or_result(records, get):
    fields = [records.field(noon(0), mu_error_percent=error) for error in (0.2, -0.5, 0.1)]
    for field, rate in zip(fields, (99, 98, 91), strict=True):
        records.predict(field, rate)
    results = [records.measure(noon(1), rate) for rate in (97, 93)]
    charts = traces(get("/trends/", **PERIOD))
    for name, row in (
        ("MU error", fields[1]),
        ("Predicted passing rate", fields[2]),
        ("Measured passing rate", results[1]),
    ):
        (link,) = charts[name]["Worst result"]["meta"]["links"]
        assert get(link)["Location"] == row.get_absolute_url()


def test_measured_results_of_different_kinds_are_never_pooled(records, get):
    for rate in (98, 100):
        records.measure(noon(0), rate)
    for other in (
        {"normalisation": "local"},
        {"normalisation": ""},
        {"distance_mm": 3},
        {"cutoff_percent": 5},
        {"device": "ArcCHECK"},
        {"field_name": "Arc 1"},
    ):
        records.measure(noon(0), 50, **other)
    slip = records.measure(noon(0), 9.9)
    records.measure(noon(0), 99, supersedes=slip, reason="A slip")

    (row,) = exported(get("/trends/", export="csv", **PERIOD))
    assert (row["Measured results"], row["Measured mean (%)"]) == ("3", "99.0")
    assert row["Measured: criteria and source"] == "3%/2 mm, global, 10% cut-off; EPID; whole plans"
    assert "6 results of another kind not shown" in get("/trends/", **PERIOD).text
    assert "of another kind" not in get("/trends/", technique="static", **PERIOD).text
    local = "3%/2 mm, local, 10% cut-off; EPID; whole plans"
    assert exported(get("/trends/", export="csv", results=local, **PERIOD))[0]["Measured mean (%)"] == "50.0"


def test_models_are_never_pooled_and_a_simulated_one_says_so(records, get):
    own = ModelVersion.objects.create(
        task="gpr",
        name="Clinic",
        sha256="c" * 64,
        files={},
        card=Card("gpr", "Clinic", "", False),
        simulated=False,
        status="commissioned",
    )
    shipped = ModelVersion.objects.get(task="gpr", shipped=True)
    field = records.field(noon(0))
    records.predict(field, 90, shipped)
    assert "Simulated model" in get("/trends/", **PERIOD).text
    assert "(simulated)" in get("/trends/control/", metric="predicted", export="csv", **PERIOD).text

    records.predict(field, 98, own)
    records.field(noon(0))
    assert "it scored 1 of 2 fields" in get("/trends/", **PERIOD).text
    assert "Simulated model" not in get("/trends/", **PERIOD).text
    for query, mean in (({}, "98.0"), ({"model": shipped.pk}, "90.0"), ({"criteria": "2%/2mm"}, "93.0")):
        assert exported(get("/trends/", export="csv", **PERIOD | query))[0]["Predicted mean (%)"] == mean


def test_the_control_chart_of_498_real_plans(records, get, real_data):
    with (real_data / "qa-results/plans_498.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 498
    for row in reversed(rows):
        records.measure(noon(0, 60 * int(row["plan_order"])), float(row["gpr_3_3"]), distance_mm=3)
    page = get("/trends/control/", baseline_since=day(0), baseline_until=day(30), **PERIOD).text
    for figure in ("98.615", "1.892", "93.583", "92.145"):
        assert f"<dd>{figure} %</dd>" in page
    assert "Tolerance 95" not in page  # that is for 3%/2 mm


def test_process_limits_come_from_the_baseline_alone(records, get, physicist):
    for number, rate in enumerate([99, 98] * 3):
        records.measure(noon(number), rate)
    low = records.measure(noon(20), 95.5)
    record_service(physicist, records.machine, "output", day(15), "<a href='x'>Output</a>")
    query = {"since": day(10), "until": day(30), "baseline_since": day(0), "baseline_until": day(5)}

    page = get("/trends/control/", **query)
    assert "<dd>95.840 %</dd>" in page.text
    assert "The baseline holds 6 results" in page.text
    chart = traces(page)["Measured passing rate"]
    assert chart["Outside the process limits"]["meta"]["links"] == [low.get_absolute_url()]
    assert chart["Service"]["x"] == [str(day(15))]
    assert "<" not in chart["Service"]["text"][0]
    (row,) = exported(get("/trends/control/", export="csv", **query))
    assert (row["Machine"], row["Process limits"]) == ("Linac 1", "Under process tolerance")


def test_the_control_chart_shows_fields_that_are_not_summarised_yet(records, get, physicist_client):
    fields = [records.field(noon(70))]
    get("/trends/")
    fields += [records.field(noon(number)) for number in (0, 140)]
    page = physicist_client.get("/trends/control/", {"metric": "mcs", "since": day(-99), "until": day(299)})
    links = traces(page)["Modulation complexity score"]["Results"]["meta"]["links"]
    assert links == [fields[index].get_absolute_url() for index in (1, 0, 2)]
    assert "still being summarised" in page.text


def test_the_leaf_map_holds_each_leaf_by_day(records, get):
    records.drifting()
    records.field(noon(24), technique="static")  # in which the leaf looks healthy
    path = f"/trends/{records.machine.pk}/leaves/"
    page = get(path, leaf="1-29", **PERIOD)
    assert list(traces(page)) == ["Leaf A30", "Bank B", "Bank A"]
    assert "not assessed yet" not in page.text
    rows = exported(get(path, map="csv", **PERIOD))
    assert float(rows[24]["Leaf A30: Mean offset (mm)"]) == pytest.approx(0.24, abs=0.02)
    assert float(rows[24]["Leaf B30: Mean offset (mm)"]) == pytest.approx(0, abs=0.02)
    sheet = openpyxl.load_workbook(io.BytesIO(get(path, export="xlsx", **PERIOD).content)).active
    assert [cell.value for cell in sheet[2]][:2] == ["Leaf A30", "Drifting"]


def test_too_little_history_is_not_an_all_clear(records, get):
    records.drifting(days=5)
    assert "at least 3 more treatment days" in get(f"/trends/{records.machine.pk}/leaves/").text


def test_a_month_is_signed_on_what_was_shown_and_printed(records, get, physicist_client):
    records.predict(records.drifting()[0], 97)
    records.measure(noon(3), 99)
    path = f"/trends/{records.machine.pk}/month/?month=2025-03"

    def submit(page):
        evidence = page.context["month"].evidence
        return physicist_client.post(path, {"evidence": evidence, "password": PASSWORD})

    page = get(path)
    for shown in ("Leaf A30", "0.35 / 0.8", "(simulated)", "95 / 90 at 3%/2mm"):
        assert shown in page.text
    records.field(noon(4), verdict="action", reason="Late and bad.")
    assert "evidence has changed" in submit(page).text
    assert submit(get(path)).status_code == 302
    assert Signature.objects.get().meaning == "Reviewed the month 2025-03"
    assert get(f"{path}&export=pdf").content.startswith(b"%PDF")

    records.field(noon(35), {(1, 29): 0.3})
    assert "have changed since" not in get(path).text
    records.measure(noon(5), 80)
    assert "have changed since" in get(path).text


def test_a_month_that_is_not_over_cannot_be_signed(machine, get, physicist_client):
    path = f"/trends/{machine.pk}/month/?month={timezone.localdate():%Y-%m}"
    physicist_client.post(path, {"evidence": get(path).context["month"].evidence, "password": PASSWORD})
    assert not Signature.objects.exists()


@pytest.mark.parametrize(
    "query",
    [
        "",
        "since=2025-04-01&until=2025-03-01&baseline_since=2025-04-01&baseline_until=2025-03-01",
        "since=0001-01-01&until=9999-12-31&month=9999-12&baseline_until=1990-01-01",
        "since=1990-01-01&until=2200-01-01&metric=holds&sort=measured_mean&page=9",
        "machine=x&technique=x&by=x&metric=x&show=x&motion=x&month=x",
        "energy=x&model=x&criteria=x&results=%00&leaf=7-99&metric=predicted",
        "gamma=x&metric=check_gamma",
        "motion=still&leaf=0-3&map=csv&export=xlsx&metric=mcs",
    ],
)
def test_any_query_gets_a_page(records, get, query):
    for _ in ("empty", "with a field"):
        for path in (
            "",
            "dose/",
            "control/",
            f"{records.machine.pk}/leaves/",
            f"{records.machine.pk}/month/",
        ):
            assert get(f"/trends/{path}?{query}").status_code == 200
        assert get(f"/trends/worst/?{query}").status_code in (302, 404)
        records.field(noon(0))


def test_a_lenient_result_joins_no_trend_but_stays_in_its_month(records, get):
    records.measure(noon(1), 96)
    records.measure(noon(2), 100, relative=True)
    records.measure(noon(3), 80, with_uncertainty=True)
    page = get("/trends/", **PERIOD)
    assert page.context["counts"]["measured"] == 1 and "2 results of another kind" in page.text
    assert "measurement uncertainty on" in get(f"/trends/{records.machine.pk}/month/?month=2025-03").text


def test_dose_trends_keep_beam_models_and_criteria_apart(records, get):
    records.check(noon(0), 1.0, 98)
    worst = records.check(noon(0), -2.0, 96)
    records.check(noon(0), 0.4, 50, gamma_criteria="1%/1 mm, local", technique="static")
    records.check(noon(0), 6.0, 80, is_commissioned=False)
    records.delivered(noon(0), 0.2)
    replaced = records.delivered(noon(0), 5.0)
    records.delivered(noon(0), -1.0, is_commissioned=False)

    def figures(**query):
        (row,) = exported(get("/trends/dose/", export="csv", **PERIOD | query))
        return {name.removesuffix(": mean (%)"): float(cell) for name, cell in row.items() if "mean" in name}

    assert figures()["Delivered, commissioned beam"] == 2.6
    replaced.state = "outdated"
    replaced.save()
    assert figures() == pytest.approx(
        {
            "Target, commissioned beam": -0.2,
            "Target, generic beam": 6,
            "Gamma, commissioned beam": 97,
            "Gamma, generic beam": 80,
            "Delivered, commissioned beam": 0.2,
            "Delivered, generic beam": -1,
        }
    )
    assert figures(technique="static") == {"Target, commissioned beam": 0.4, "Gamma, commissioned beam": 50}
    assert get("/trends/worst/", metric="check_target", **PERIOD).url == worst.get_absolute_url()
    assert get("/trends/control/", metric="check_gamma", **PERIOD).context["shown"] == 2


def test_a_month_names_each_findings_patient_and_outcome_outside_its_signature(
    records, machine, physicist, get
):
    field = records.field(noon(1), verdict="action", reason="Too many holds.")
    check = records.check(noon(2), 5.2, verdict="action")
    records.delivered(noon(3), 2.5, verdict="tolerance")

    def outcomes():
        month = get(f"/trends/{machine.pk}/month/", month="2025-03").context["month"]
        found = [row for one in month.sections if one.topic.endswith("indings") for row in one.rows]
        assert {tuple(row[-3:-1]) for row in found} == {("P1", "Prostate")}
        return month.evidence, [row[-1] for row in found]

    before, said = outcomes()
    assert said == ["Not answered yet"] * 3
    signature = sign(physicist, "review.accept", "Accepted", records.plan, seen="", current="")
    Step.objects.create(
        plan=records.plan,
        kind="accept_with_reason",
        user=physicist,
        at=noon(40),
        text="Measured.",
        signature=signature,
        covers=[f"field:{field.pk}:1", f"dose_check:{check.pk}"],
        needs_second=True,
    )
    accepted = "Accepted with a reason by physicist on 2025-04-12, and not yet countersigned. Measured."
    assert outcomes() == (before, [accepted, accepted, "Not answered yet"])
