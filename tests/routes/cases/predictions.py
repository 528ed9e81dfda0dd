from apps.machines.models import Machine
from apps.registry.models import Run
from ml_engine.gpr.split import MIN_PATIENTS
from tests.apps.predictions.clinic import arrive, measure
from tests.routes.site import opens, submits

opens("predictions:training_list", shows="EPID")
opens("predictions:training", "training", shows="Cancelled")


@submits("predictions:training_start")
def start_training(site):
    for seed in range(100, 100 + MIN_PATIENTS):
        measure(arrive(Machine.objects.get(pk=site.rows.machine), seed=seed), 97)
    site.submit(site.open("predictions:training_start"), device="EPID")
    assert Run.objects.get(task="gpr").options.device == "EPID"
