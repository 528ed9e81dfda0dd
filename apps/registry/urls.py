from django.urls import path

from apps.registry import views

app_name = "registry"
urlpatterns = [
    path("", views.version_list, name="list"),
    path("<int:pk>/", views.version_detail, name="detail"),
    path("<int:pk>/status/", views.version_move, name="move"),
]
