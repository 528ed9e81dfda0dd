from django.urls import path

from apps.intake import views

app_name = "intake"
urlpatterns = [
    path("folders/", views.folder_list, name="folders"),
    path("folders/add/", views.folder_add, name="folder_add"),
    path("folders/<int:pk>/", views.folder_edit, name="folder"),
    path("folders/<int:pk>/withdraw/", views.folder_withdraw, name="folder_withdraw"),
    path("folders/<int:pk>/missing/", views.folder_missing, name="folder_missing"),
    path("upload/", views.upload, name="upload"),
    path("runs/", views.run_list, name="runs"),
    path("runs/now/", views.run_now, name="run_now"),
    path("runs/<int:pk>/", views.run_detail, name="run"),
    path("files/", views.arrival_list, name="arrivals"),
    path("files/<int:pk>/", views.arrival_detail, name="arrival"),
    path("files/<int:pk>/original/<str:sha256>/", views.arrival_original, name="original"),
    path("files/<int:pk>/retry/", views.arrival_retry, name="retry"),
    path("files/<int:pk>/dismiss/", views.arrival_dismiss, name="dismiss"),
]
