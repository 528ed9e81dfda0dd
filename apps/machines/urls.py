from django.urls import path

from apps.machines import views

app_name = "machines"
urlpatterns = [
    path("", views.machine_list, name="list"),
    path("add/", views.machine_edit, name="add"),
    path("clinic/", views.clinic_edit, name="clinic"),
    path("<int:pk>/", views.machine_detail, name="detail"),
    path("<int:pk>/edit/", views.machine_edit, name="edit"),
    path("<int:pk>/limits/", views.limits_edit, name="limits"),
    path("<int:pk>/service/", views.service_add, name="service"),
    path("services/<int:pk>/correct/", views.service_correct, name="service_correct"),
    path("services/<int:pk>/withdraw/", views.service_withdraw, name="service_withdraw"),
]
