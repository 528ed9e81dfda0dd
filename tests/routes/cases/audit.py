from django.db import connection

from tests.routes.site import opens, submits

opens("audit:list", shows="P-17", query={"patient": "p-17"})
opens("audit:entry", "entry", shows="P-17")


@submits("audit:verify")
def verify(site):
    connection.check_constraints()  # seals the entry of this login, as a commit would
    assert "links match their hashes" in site.submit(site.open("audit:list"), "Verify the chain").text
