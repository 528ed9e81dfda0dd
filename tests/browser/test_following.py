"""A failure entered on an Elekta log reaches its plan, and the log is moved to the right linac."""

from playwright.sync_api import expect

from apps.deliveries.models import Field
from apps.machines.models import Machine
from tests.apps.review.cases import elekta_plan, measure, stored, trf_of, turned
from tests.simulated import plan_file
from tests.support import PASSWORD


def sign(page, decision, reason):
    page.get_by_label(decision, exact=True).check()
    page.get_by_label("Reason", exact=True).fill(reason)
    page.get_by_label("Your password").fill(PASSWORD)
    page.get_by_role("button", name="Sign", exact=True).dblclick()
    expect(page.get_by_text("Signed:")).to_be_visible()


def test_bad_news_on_logs_reaches_their_plan(page, log_in, look, send, physicist):
    plan = elekta_plan()
    send(trf_of(plan))
    measure(logs := Field.objects.get().plan, 78)
    log_in(physicist)
    page.goto(logs.get_absolute_url())
    sign(page, "Replan", "Too modulated")

    send(plan_file(plan), trf_of(turned(plan, 30), day=1))
    page.reload()
    look("logs-that-found-their-plan")
    page.get_by_role("link", name=str(stored(plan))).click()
    expect(page.locator("#standing")).to_contain_text("Measured 78.0%")
    expect(page.locator("#checks").get_by_text("at other angles")).to_be_visible()
    look("plan-with-inherited-news")
    sign(page, "Accept with a reason", "Measured on the wrong phantom")
    expect(page.locator("#standing")).to_contain_text("A second physicist must sign")

    other, field = Machine.objects.create(name="Linac 2"), Field.objects.first()
    page.goto(field.get_absolute_url())
    page.get_by_role("link", name="Wrong linac").click()
    page.get_by_label("The linac that delivered it").select_option("Linac 2")
    page.get_by_label("All 2 logs").check()
    page.get_by_label("Reason").fill("The wrong linac was chosen at upload")
    look("move-logs")
    page.get_by_role("button", name="Move").click()
    expect(page.get_by_text("Moved 2 logs to Linac 2.")).to_be_visible()
    assert set(Field.objects.values_list("machine", flat=True)) == {other.pk}
