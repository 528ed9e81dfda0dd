from django.urls import include, path

urlpatterns = [
    path("", include("apps.dashboard.urls")),
    path("", include("apps.operations.urls")),
    path("accounts/", include("apps.accounts.urls")),
    path("alerts/", include("apps.alerts.urls")),
    path("api/", include("apps.api.urls")),
    path("audit/", include("apps.audit.urls")),
    path("deliveries/", include("apps.deliveries.urls")),
    path("dicom/", include("apps.receiver.urls")),
    path("dose/", include("apps.dose.urls")),
    path("intake/", include("apps.intake.urls")),
    path("jobs/", include("apps.jobs.urls")),
    path("machines/", include("apps.machines.urls")),
    path("manual/", include("apps.manual.urls")),
    path("measurements/", include("apps.measurements.urls")),
    path("models/", include("apps.registry.urls")),
    path("plans/", include("apps.review.urls")),
    path("predictions/", include("apps.predictions.urls")),
    path("scans/", include("apps.scans.urls")),
    path("trends/", include("apps.trends.urls")),
    path("upgrade/", include("apps.upgrades.urls")),
]
