from django.urls import path

from apps.deliveries import views

app_name = "deliveries"
urlpatterns = [
    path("", views.field_list, name="list"),
    path("doubtful/", views.doubtful_list, name="doubtful"),
    path("<int:pk>/link/", views.settle, name="settle"),
    path("<int:pk>/linac/", views.move, name="move"),
    path("<int:pk>/original/<str:sha256>/", views.original, name="original"),
]
