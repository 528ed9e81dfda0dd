from django.urls import path

from apps.predictions import views

app_name = "predictions"
urlpatterns = [
    path("training/", views.training_list, name="training_list"),
    path("training/new/", views.training_start, name="training_start"),
    path("training/<int:pk>/", views.training, name="training"),
    path("models/<int:pk>/", views.validation, name="validation"),
    path("models/<int:pk>/report/", views.model_report, name="model_report"),
    path("models/<int:pk>/shadow/", views.shadow, name="shadow"),
]
