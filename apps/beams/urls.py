from django.urls import path

from apps.beams import views

app_name = "beams"
urlpatterns = [
    path("", views.overview, name="overview"),
    path("fit/", views.fit, name="fit"),
    path("<int:pk>/tune/", views.tune, name="tune"),
    path("<int:pk>/curves/", views.curves, name="curves"),
    path("<int:pk>/download/", views.download, name="download"),
    path("ct/", views.ct_tables, name="ct_tables"),
    path("ct/add/", views.set_ct_table, name="ct_add"),
    path("ct/<int:pk>/", views.ct_table, name="ct_table"),
    path("ct/<int:pk>/change/", views.set_ct_table, name="ct_change"),
    path("ct/<int:pk>/withdraw/", views.withdraw_ct_table, name="ct_withdraw"),
]
