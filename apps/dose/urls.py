from django.urls import path

from apps.dose.views import cases, training

app_name = "dose"
urlpatterns = [
    path("", cases.case_list, name="list"),
    path("upload/", cases.case_upload, name="upload"),
    path("<int:pk>/", cases.case_detail, name="case"),
    path("<int:pk>/progress/", cases.case_progress, name="progress"),
    path("<int:pk>/goals/", cases.case_goals, name="goals"),
    path("<int:pk>/predict/", cases.case_predict, name="predict"),
    path("<int:pk>/fields/", cases.case_fields, name="fields"),
    path("<int:pk>/slice/", cases.case_slice, name="slice"),
    path("<int:pk>/search/", cases.case_search, name="search"),
    path("<int:pk>/predict-again/", cases.case_renew, name="renew"),
    path("<int:pk>/read-again/", cases.case_read_again, name="read_again"),
    path("<int:pk>/anatomy/", cases.case_anatomy, name="anatomy"),
    path("<int:pk>/volumes/<str:kind>/<int:number>/", cases.case_volume, name="volume"),
    path("predictions/<int:pk>/", cases.prediction_detail, name="prediction"),
    path("predictions/<int:pk>/compare/<int:reference>/", cases.prediction_compare, name="compare"),
    path("predictions/<int:pk>/export/", cases.prediction_export, name="export"),
    path("predictions/<int:pk>/withdraw/", cases.prediction_withdraw, name="withdraw"),
    path("training/", training.training_list, name="training"),
    path("training/new/", training.training_add, name="train"),
]
