from django.urls import path

from apps.dose import model_views, views

app_name = "dose"
urlpatterns = [
    path("", views.case_list, name="list"),
    path("upload/", views.case_upload, name="upload"),
    path("<int:pk>/", views.case_detail, name="case"),
    path("<int:pk>/progress/", views.case_progress, name="progress"),
    path("<int:pk>/goals/", views.case_goals, name="goals"),
    path("<int:pk>/predict/", views.case_predict, name="predict"),
    path("<int:pk>/read-again/", views.case_read_again, name="read_again"),
    path("<int:pk>/anatomy/", views.case_anatomy, name="anatomy"),
    path("<int:pk>/volumes/<str:kind>/<int:number>/", views.case_volume, name="volume"),
    path("predictions/<int:pk>/", views.prediction_detail, name="prediction"),
    path("predictions/<int:pk>/compare/<int:reference>/", views.prediction_compare, name="compare"),
    path("predictions/<int:pk>/export/", views.prediction_export, name="export"),
    path("predictions/<int:pk>/withdraw/", views.prediction_withdraw, name="withdraw"),
    path("training/", model_views.training_list, name="training"),
    path("training/new/", model_views.training_add, name="train"),
]
