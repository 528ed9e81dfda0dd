from django.urls import path

from apps.registry import views

app_name = "registry"
urlpatterns = [
    path("", views.version_list, name="list"),
    path("<int:pk>/", views.version_detail, name="detail"),
    path("<int:pk>/status/", views.version_move, name="move"),
    path("<int:pk>/commission/", views.version_commission, name="commission"),
    path("<int:pk>/report/", views.model_report, name="model_report"),
    path("training/<int:pk>/", views.run_detail, name="run"),
]
