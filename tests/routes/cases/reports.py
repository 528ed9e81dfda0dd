from apps.reports.models import Export
from tests.routes.rows import run_jobs
from tests.routes.site import PAGES, opens, submits

opens("reports:index", shows="None has been made yet")


@submits("reports:pack")
def make_a_pack(site):
    assert "Queued" in site.submit(site.open("reports:pack"), since="2026-03-01", until="2026-03-31").text
    assert str(Export.objects.get().until) == "2026-03-31"


@submits("reports:research")
def make_a_research_table(site):
    site.submit(site.open("reports:research"), reason="A study of complexity")
    run_jobs()
    table = site.open("reports:download", Export.objects.get().pk, "research-table.csv").text
    assert ",98.7," in table and "P-17" not in table


PAGES.append(("reports:download", make_a_research_table))
