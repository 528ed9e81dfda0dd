from apps.deliveries.models import Field, Link
from apps.machines.models import Machine
from tests.routes.site import opens, submits

opens("deliveries:list", shows="P-17")
opens("deliveries:doubtful", shows="Linac 1")
opens("review:explorer", "field", shows="The largest difference")
opens("deliveries:original", "field", "log_sha256", shows="VOSTL")


@submits("deliveries:settle")
def settle(site):
    site.submit(site.open("deliveries:settle", site.rows.field), beam="none", reason="Another plan's")
    assert Field.objects.get(pk=site.rows.field).link == Link.NONE


@submits("deliveries:move")
def move(site):
    other = Machine.objects.create(name="Linac 9")
    site.submit(site.open("deliveries:move", site.rows.field), machine=other.pk, reason="It was there")
    assert Field.objects.get(pk=site.rows.field).machine == other
