from apps.beams.models import CtTable
from apps.imaging.models import StructureSet
from apps.plans.models import Plan
from apps.registry.models import Run
from tests.routes.site import opens, submits

opens("beams:overview", shows="Read and sign Linac 1 6X")
opens("beams:curves", "beam_model", shows="Held out")
opens("beams:download", "beam_model", shows="radial_fluence")
opens("beams:ct_tables", shows="Big Bore")
opens("beams:ct_table", "ct_table", shows="In force")
opens("registry:detail", "beam_model", shows="MPPG 5.b")
opens("registry:model_report", "beam_model", shows="%PDF")
opens("api:list_beams_in_force", shows="generic")
opens("api:get_beam_model", "beam_model", shows="depth_dose_percent")
opens("api:list_ct_calibrations", shows="Big Bore")

TABLE = {"curve": "-1000 0\n0 1\n1000 1.55", "reason": "Phantom scan"}


@submits("beams:fit")
def fit(site):
    page = site.open("beams:fit", query={"set": site.rows.scan_set})
    site.submit(page, cgy_per_mu=1, calibration_ssd_mm=1000)
    assert Run.objects.get(task="beam").options.fit.inputs.energy == "6X"


@submits("beams:tune")
def tune(site):
    Plan.objects.filter(pk=site.rows.plan).update(structure_set=StructureSet.objects.first())
    site.submit(site.open("beams:tune", site.rows.beam_model), **{f"measured_{site.rows.plan}": 2.01})
    assert Run.objects.get(task="beam").options.tuning.measured_gy == (2.01,)


@submits("beams:ct_add")
def add_ct_table(site):
    site.submit(site.open("beams:ct_add"), scanner="Confidence", kvp=120, **TABLE)
    assert CtTable.objects.last().applies_to == "Confidence at 120 kV"


@submits("beams:ct_change")
def change_ct_table(site):
    site.submit(site.open("beams:ct_change", site.rows.ct_table), **TABLE)
    assert CtTable.objects.filter(scanner="Big Bore").last().curve.points[-1] == (1000, 1.55)


@submits("beams:ct_withdraw")
def withdraw_ct_table(site):
    site.submit(site.open("beams:ct_withdraw", site.rows.ct_table), reason="Scanner replaced")
    assert CtTable.objects.last().curve is None
