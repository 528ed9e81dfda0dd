from apps.audit.models import Signature
from apps.trends import services
from tests.routes.site import opens, submits
from tests.support import PASSWORD

MARCH = {"since": "2026-03-01", "until": "2026-03-31"}

opens("trends:overview", shows="Linac 1", query=MARCH)
opens("trends:dose", shows="Dose trends", query=MARCH)
opens("trends:worst", shows="P-17", query=MARCH)
opens("trends:control", shows="Linac 1", query=MARCH)
opens("trends:leaves", "machine", shows="qa-chart", query=MARCH)
opens("trends:month", "machine", shows="%PDF", query={"month": "2026-03", "export": "pdf"})


@submits("trends:month")
def sign_month(site):
    while services.rebuild_next_quarter():  # as the scheduler would, after the rows' doses
        pass
    page = site.open("trends:month", site.rows.machine, query={"month": "2026-03"})
    page = site.submit(page, reason="Reviewed", password=PASSWORD)
    assert Signature.objects.get(entry__reason="Reviewed").meaning in page.text
