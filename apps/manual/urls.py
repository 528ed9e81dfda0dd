from django.urls import path

from apps.manual import views

app_name = "manual"
urlpatterns = [
    path("", views.contents, name="contents"),
    path("images/<str:name>", views.image, name="image"),
    path("<str:name>/", views.page, name="page"),
]
