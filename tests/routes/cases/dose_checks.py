from apps.dose_checks.models import DeliveredDose, GoalSet, PlanDose
from tests.routes.site import opens, submits

GZIP = b"\x1f\x8b"

opens("dose_checks:list", shows="P-50")
opens("dose_checks:goals", shows="no DVH goals")
opens("dose_checks:check", "dose_check", shows="Spinal cord")
opens("dose_checks:check_volume", "dose_check", "planned_volume", shows=GZIP)
opens("dose_checks:check_export", "dose_check", shows="NOT FOR TREATMENT")
opens("dose_checks:fraction", "delivered_dose", shows="Course so far")
opens("dose_checks:fraction_volume", "delivered_dose", "planned_volume", shows=GZIP)
opens("dose_checks:fraction_export", "delivered_dose", shows="Fraction 1 alone")
opens("api:get_plan_dose", "dosed_plan", shows='"unverified"')
opens("api:list_dose_checks", shows='"gamma_pass_rate"')
opens("api:get_dose_check", "dose_check", shows="Spinal cord")
opens("api:list_delivered_doses", shows='"within"')
opens("api:get_delivered_dose", "delivered_dose", shows="Spinal cord")


@submits("dose_checks:goals_edit")
def goals_edit(site):
    site.submit(site.open("dose_checks:goals_edit"), goals="PTV*: D95% >= 95%", reason="Our protocol")
    assert GoalSet.objects.get().text == "PTV*: D95% >= 95%"


@submits("dose_checks:check_again")
def check_again(site):
    site.submit(site.open("dose_checks:check", site.rows.dose_check), "Check again")
    assert PlanDose.objects.get(pk=site.rows.dosed_plan).job.arguments["by_todays_limits"]


@submits("dose_checks:fraction_calculate")
def fraction_calculate(site):
    DeliveredDose.objects.update(volumes=None)
    site.submit(site.open("dose_checks:fraction", site.rows.delivered_dose), "Calculate the 3D dose")
    assert DeliveredDose.objects.get(pk=site.rows.delivered_dose).job.kind == "dose_checks.volumes"
