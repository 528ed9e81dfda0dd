from django.urls import path

from apps.trends import views

app_name = "trends"
urlpatterns = [
    path("", views.overview, name="overview"),
    path("dose/", views.dose_overview, name="dose"),
    path("worst/", views.worst, name="worst"),
    path("control/", views.control_chart, name="control"),
    path("<int:pk>/leaves/", views.leaf_history, name="leaves"),
    path("<int:pk>/tests/", views.machine_test, name="machine_test"),
    path("<int:pk>/month/", views.month, name="month"),
]
