from apps.plans import selectors
from apps.review import layout
from apps.review.models import Kind
from ml_engine.errors import InputError
from tests.apps.review.cases import standing, stored
from tests.pages import open_form
from tests.simulated import a_plan, log_of, plan_file


def test_missing_logs_are_grouped_without_claiming_one_that_is_not_missing(send):
    plan = a_plan(beams=4)
    send(plan_file(plan), *(log_of(plan, 0, day) for day in range(3)), log_of(plan, 3, 0), log_of(plan, 3, 1))
    found = standing(stored(plan))
    lines = [line for line in layout.grouped_points(found) if line.point.key.startswith("missing")]
    assert [(line.point.words, line.fields) for line in lines] == [
        (
            "No log of beams 2 and 3 in the fraction of 2026-03-02, 2026-03-03 and 2026-03-04.",
            ["Field 2", "Field 3"],
        ),
        ("No log of beam 4 Field 4 in the fraction of 2026-03-04.", ["Field 4"]),
    ]
    assert layout.headline(found, lines).point.words == lines[0].point.words


def test_the_next_step_leads_from_measuring_to_signing_and_remeasure_waits_for_a_result(
    desk, physicist_client
):
    def offered():
        return open_form(physicist_client, desk.plan.get_absolute_url(), "Sign").choices["kind"]

    assert layout.next_link(desk.standing).page == f"/measurements/plan/{desk.plan.pk}/add/"
    assert "remeasure" not in offered()
    desk.measure(99)
    assert layout.next_link(desk.standing).page == "#decision"
    assert "remeasure" in offered()
    desk.decide(Kind.ACCEPT)
    assert layout.next_link(desk.standing) is None
    failed = desk.measure(80)
    assert layout.next_link(desk.standing).page == failed.get_absolute_url()


def test_a_plan_whose_file_cannot_be_read_still_lists_its_beams(desk, physicist_client, monkeypatch):
    def refuse(sha256):
        raise InputError("stored file is missing")

    monkeypatch.setattr(selectors, "_parsed", refuse)
    for panel in ("beams/", "beams/1/"):
        text = physicist_client.get(desk.plan.get_absolute_url() + panel).text
        assert "cannot be drawn: stored file is missing" in text and "Field 2" in text
