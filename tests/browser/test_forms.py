"""Forms as people use them: twice, too late, and beside a colleague."""

from django.contrib.sessions.models import Session
from playwright.sync_api import expect

from apps.api.models import Token
from apps.audit.models import Signature
from apps.plans.models import Plan
from tests.simulated import a_plan, plan_file
from tests.support import PASSWORD

# A slow double click: the first request is on its way when the second replaces it.
CLICK_TWICE = "button => { button.click(); setTimeout(() => button.click(), 30); }"


def test_double_clicks_and_a_session_that_ended(page, log_in, look, physicist, send):
    send(plan_file(a_plan()))
    log_in(physicist)
    page.goto(Plan.objects.get().get_absolute_url())
    page.get_by_label("Comment, or a note").fill("Seen once")
    page.get_by_role("button", name="Comment").dblclick()
    expect(page.locator(".qa-prose", has_text="Seen once")).to_have_count(1)

    def fill_in_a_decision():
        page.get_by_label("Replan").check()
        page.locator("#decision").get_by_label("Reason", exact=True).fill("Too complex")
        page.get_by_label("Your password").fill(PASSWORD)
        return page.get_by_role("button", name="Sign", exact=True)

    Session.objects.all().delete()
    fill_in_a_decision().click()
    page.get_by_label("User name").fill(physicist.username)
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_role("button", name="Log in").click()
    expect(page.get_by_text("nothing was saved or signed")).to_be_visible()
    look("forms-session-ended")
    assert not Signature.objects.exists()

    fill_in_a_decision().evaluate(CLICK_TWICE)
    expect(page.get_by_text("signed by")).to_have_count(1)
    expect(page.get_by_role("alert")).to_have_count(0)
    assert Signature.objects.count() == 1


def test_a_colleagues_change_a_lock_out_a_token_and_a_password(
    page, menu, log_in, look, make_user, physicist, client
):
    log_in(make_user("chief", "administrator"))
    for _ in range(5):
        client.post("/accounts/login/", {"username": "physicist", "password": "wrong"})
    page.goto("/accounts/people/")
    look("forms-people")
    page.get_by_role("row", name="Locked out").get_by_role("link", name="physicist", exact=True).click()
    colleague = page.context.new_page()
    colleague.goto(physicist.get_absolute_url())
    colleague.get_by_label("May log in").uncheck()
    colleague.get_by_role("button", name="Save").click()
    colleague.get_by_text("Switched off").wait_for()
    page.get_by_label("Full name").fill("New Name")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("alert")).to_contain_text("Nothing was saved")
    expect(page.get_by_label("May log in")).not_to_be_checked()
    expect(page.get_by_label("Full name")).to_have_value("New Name")
    look("forms-stale")

    page.goto("/api/tokens/add/")
    page.get_by_label("Name").fill("A script")
    page.get_by_role("button", name="Make it").click()
    secret = page.locator("#secret").input_value()
    page.reload()
    expect(page.locator("#secret")).to_have_value(secret)
    assert Token.objects.count() == 1

    menu("Settings", "Change password")
    page.get_by_label("Old password").fill(PASSWORD)
    for box in page.get_by_label("New password").all():
        box.fill("another long password")
    look("forms-password")
    page.get_by_role("button", name="Save").evaluate(CLICK_TWICE)
    page.get_by_role("heading", name="Change password").wait_for(state="detached")
    page.get_by_role("button", name="Log out").wait_for()
    page.goto("/api/tokens/")
    expect(page.get_by_role("row", name="A script")).to_contain_text("Revoked")
