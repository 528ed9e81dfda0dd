from django.urls import path

from apps.dose.views import cases, predictions, training, trials

app_name = "dose"
urlpatterns = [
    path("", cases.case_list, name="list"),
    path("upload/", cases.case_upload, name="upload"),
    path("<int:pk>/", cases.case_detail, name="case"),
    path("<int:pk>/progress/", cases.case_progress, name="progress"),
    path("<int:pk>/goals/", cases.case_goals, name="goals"),
    path("<int:pk>/predict/", trials.case_predict, name="predict"),
    path("<int:pk>/fields/", trials.case_fields, name="fields"),
    path("<int:pk>/slice/", trials.case_slice, name="slice"),
    path("<int:pk>/search/", trials.case_search, name="search"),
    path("<int:pk>/predict-again/", trials.case_renew, name="renew"),
    path("<int:pk>/read-again/", cases.case_read_again, name="read_again"),
    path("<int:pk>/anatomy/", cases.case_anatomy, name="anatomy"),
    path("<int:pk>/volumes/<str:kind>/<int:number>/", cases.case_volume, name="volume"),
    path("predictions/<int:pk>/", predictions.prediction_detail, name="prediction"),
    path("predictions/<int:pk>/compare/<int:reference>/", predictions.prediction_compare, name="compare"),
    path("predictions/<int:pk>/export/", predictions.prediction_export, name="export"),
    path("predictions/<int:pk>/withdraw/", trials.prediction_withdraw, name="withdraw"),
    path("training/", training.training_list, name="training"),
    path("training/new/", training.training_add, name="train"),
]
