from playwright.sync_api import expect

from apps.deliveries.models import Field
from tests.simulated import a_plan, log_of, plan_file
from tests.support import PASSWORD

PLAN = a_plan(beams=1, technique="vmat")


def test_from_a_faulty_leaf_on_a_fields_page_to_the_return_to_use(page, log_in, look, physicist, send):
    send(plan_file(PLAN), log_of(PLAN, leaf_offsets_mm={(1, 30): 2}))
    log_in(physicist)
    page.goto(Field.objects.get().get_absolute_url())
    look("field")
    moment, maps = page.locator("#field-moment"), page.locator(".field-map")
    expect(moment).to_contain_text("Leaf A31 is 2.")
    page.get_by_label("Follow").select_option(label="Leaf B30")
    expect(moment).to_contain_text("Leaf B30 is 0.")
    page.get_by_label("Moment in the delivery").fill("0")
    expect(moment).to_contain_text("0.0 s")
    page.get_by_role("button", name="Play").click()
    expect(moment).not_to_contain_text("0.0 s")
    page.get_by_role("button", name="Pause").click()

    maps.first.evaluate("map => Plotly.relayout(map, {'xaxis.range': [-10, 10], 'yaxis.range': [-10, 10]})")
    page.wait_for_function("() => document.getElementById('field-profile-x').layout.xaxis.range[1] === 10")
    assert maps.last.evaluate("map => map.layout.xaxis.range") == [-10, 10]
    maps.nth(1).locator(".nsewdrag").click(force=True, delay=50)
    page.wait_for_function("() => Math.abs(document.getElementById('field-x').value) < 1")

    page.get_by_role("main").get_by_role("link", name="incident").click()
    page.get_by_role("link", name="Record the service").click()
    page.get_by_label("Description").fill("Replaced the motor of leaf A31")
    page.get_by_role("button", name="Save").click()
    look("incident")
    page.get_by_role("link", name="Sign the return to use").click()
    page.get_by_label("What was done").fill("The picket fence passes")
    page.get_by_label("Your password").fill(PASSWORD)
    look("incident-return")
    page.get_by_role("button", name="Sign the return to use").dblclick()
    expect(page.get_by_text("Returned to use, signed by")).to_have_count(1)
