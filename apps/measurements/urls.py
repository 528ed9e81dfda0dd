from django.urls import path

from apps.measurements import views

app_name = "measurements"
urlpatterns = [
    path("", views.measurement_list, name="list"),
    path("unlinked/", views.unlinked_list, name="unlinked"),
    path("unlinked/link/", views.link_ticked, name="link_ticked"),
    path("<int:pk>/", views.measurement_detail, name="detail"),
    path("<int:pk>/correct/", views.measurement_correct, name="correct"),
    path("<int:pk>/withdraw/", views.measurement_withdraw, name="withdraw"),
    path("<int:pk>/link/", views.measurement_link, name="link"),
    path("plan/<int:pk>/add/", views.measurement_add, name="add"),
    path("import/", views.sheet_upload, name="import"),
    path("import/<int:pk>/", views.sheet_preview, name="sheet"),
    path("import/<int:pk>/store/", views.sheet_store, name="store"),
    path("import/<int:pk>/original/", views.sheet_original, name="original"),
    path("portal/", views.comparison_upload, name="compare"),
    path("plan/<int:pk>/portal/", views.comparison_upload, name="compare"),
    path("portal/<int:pk>/", views.comparison_detail, name="comparison"),
]
