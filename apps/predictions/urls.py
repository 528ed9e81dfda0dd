from django.urls import path

from apps.predictions import views
from apps.registry.views import run_detail

app_name = "predictions"
urlpatterns = [
    path("training/", views.training_list, name="training_list"),
    path("training/new/", views.training_start, name="training_start"),
    path("training/<int:pk>/", run_detail, name="training"),  # entries in the audit trail link here
]
