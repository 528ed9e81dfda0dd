from django.urls import path

from apps.reports import views

app_name = "reports"
urlpatterns = [
    path("", views.index, name="index"),
    path("pack/", views.pack_request, name="pack"),
    path("research/", views.research_request, name="research"),
    path("<int:pk>/<str:name>", views.export_download, name="download"),
]
