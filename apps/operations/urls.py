from django.urls import path

from apps.operations import views
from apps.operations.models import Chore

app_name = "operations"
urlpatterns = [
    path("healthz", views.healthz, name="healthz"),
    path("metrics", views.metrics, name="metrics"),
    path("status/", views.status, name="status"),
    path("status/backup/", views.start, {"kind": Chore.Kind.BACKUP}, name="backup"),
    path("status/resume/", views.resume, name="resume"),
    path("status/check/", views.start, {"kind": Chore.Kind.CHECK}, name="check"),
]
