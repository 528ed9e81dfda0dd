from apps.deliveries.models import Field, Link
from tests.routes.site import opens, submits

opens("deliveries:list", shows="P-17")
opens("deliveries:doubtful", shows="Linac 1")
opens("deliveries:original", "field", "log_sha256", shows="VOSTL")


@submits("deliveries:settle")
def settle(site):
    site.submit(site.open("deliveries:settle", site.rows.field), beam="none", reason="Another plan's")
    assert Field.objects.get(pk=site.rows.field).link == Link.NONE
