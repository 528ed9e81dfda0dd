from apps.registry.models import ModelStatus, ModelVersion
from tests.routes.site import opens, submits
from tests.support import PASSWORD

opens("registry:list", shows="Constant")
opens("registry:run", "training", shows="Cancelled")
for model in ("rate_model", "shipped_gpr", "shipped_deconvolution", "shipped_dose"):
    opens("registry:detail", model, shows="SHA-256")
    opens("registry:model_report", model, shows="%PDF")


@submits("registry:move")
def move(site):
    site.submit(site.open("registry:move", site.rows.rate_model), status="shadow", reason="To watch it")
    assert ModelVersion.objects.get(pk=site.rows.rate_model).status == ModelStatus.SHADOW


@submits("registry:commission")
def commission(site):
    scope = {"machines": site.rows.machine, "techniques": "step_and_shoot", "energies": "6X"}
    site.submit(
        site.open("registry:detail", site.rows.rate_model),
        "Sign and commission",
        reason="Validated",
        password=PASSWORD,
        **scope,
    )
    assert ModelVersion.objects.get(pk=site.rows.rate_model).status == ModelStatus.COMMISSIONED
