"""From the search box to a patient, a plan's beams and the manual."""

import json
from itertools import combinations

from playwright.sync_api import expect

from apps.core.charts import figure, limit_line
from tests.simulated import a_plan, plan_file

LIMIT_LABELS = """async () => {
    const element = document.querySelector("main").appendChild(document.createElement("div"));
    await drawChart(element, FIGURE);
    await new Promise(requestAnimationFrame);
    const box = (node) => node.getBoundingClientRect().toJSON();
    return [box(element.querySelector(".nsewdrag")), ...[...element.querySelectorAll(".annotation")].map(box)];
}"""


def overlap(a, b):
    """By more than a pixel each way."""
    sides = (("left", "right"), ("top", "bottom"))
    return all(min(a[end], b[end]) - max(a[start], b[start]) > 1.5 for start, end in sides)


def test_find_a_patient_look_at_their_plan_and_ask_for_help(page, log_in, look, physicist, send):
    plan = a_plan(patient_id="P-17", machine_name="Linac 1")
    send(plan_file(plan), plan_file(a_plan(2, beams=1, patient_id="Q-20")))
    log_in(physicist)
    search = page.get_by_role("searchbox")
    search.fill("p-71")
    search.press("Enter")
    expect(page.locator("main")).to_contain_text("Nothing was found")
    search.fill("p-17")
    search.press("Enter")
    expect(page.locator("main")).not_to_contain_text("Q-20")
    page.locator("#patients").get_by_role("link", name="P-17").click()
    look("patient")
    page.locator("#plans").get_by_role("link", name=plan.label).click()

    look("plan-before-any-log")
    expect(page.locator("#checks li")).to_have_count(5)
    expect(page.locator("#next-step .btn-primary")).to_have_text("Enter a result")
    expect(page.get_by_role("figure", name="directions on the patient")).to_be_visible()
    page.get_by_role("button", name="2: Field 2").dblclick()
    expect(page.locator("#apertures")).to_contain_text("Planned fluence of beam 2")
    expect(page.get_by_role("img", name="Opening 1", exact=True)).to_be_visible()

    shapes = [limit_line(95 + n / 100, f"Limit {n}", upright=up) for n in range(3) for up in (False, True)]
    crowded = figure([{"x": [90, 100], "y": [90, 100]}], shapes=shapes)
    plot, *labels = page.evaluate(LIMIT_LABELS.replace("FIGURE", json.dumps(crowded)))
    assert len(labels) == 6
    assert not any(overlap(a, b) for a, b in combinations([plot, *labels], 2))

    page.get_by_role("link", name="Help").click()
    expect(page.locator(":target")).to_have_text("Take a plan to a signed report")
