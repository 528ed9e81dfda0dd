from django.urls import path

from apps.dose_checks import views

app_name = "dose_checks"
urlpatterns = [
    path("", views.check_list, name="list"),
    path("goals/", views.goal_list, name="goals"),
    path("goals/edit/", views.goals_edit, name="goals_edit"),
    path("plans/<int:pk>/check/", views.check_again, name="check_again"),
    path("<int:pk>/", views.check_detail, name="check"),
    path("<int:pk>/volumes/<str:name>/", views.check_volume, name="check_volume"),
    path("<int:pk>/export/", views.check_export, name="check_export"),
    path("fractions/<int:pk>/", views.fraction_detail, name="fraction"),
    path("fractions/<int:pk>/calculate/", views.fraction_calculate, name="fraction_calculate"),
    path("fractions/<int:pk>/volumes/<str:name>/", views.fraction_volume, name="fraction_volume"),
    path("fractions/<int:pk>/export/", views.fraction_export, name="fraction_export"),
]
