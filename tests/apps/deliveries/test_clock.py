from apps.deliveries.models import Field, Log
from apps.machines.models import Clinic
from apps.machines.services import save_clinic
from tests.apps.trends.rows import Records, noon


def test_varian_logs_keep_their_clock_time_when_the_zone_is_put_right(machine):
    records = Records(machine)
    _, _, elekta, undated = (records.field(noon(day)) for day in (0, 30, 31, 32))
    Log.objects.filter(pk=elekta.log_id).update(format="trf")
    Log.objects.filter(pk=undated.log_id).update(has_own_time=False)
    save_clinic(None, clinic := Clinic(time_zone="America/New_York"))
    for rows in (Field.objects, Log.objects):
        hours = [row.delivered_at.astimezone(clinic.zone).hour for row in rows.order_by("pk")]
        assert hours == [12, 12, 8, 8]  # the first two lie either side of the change to summer time
