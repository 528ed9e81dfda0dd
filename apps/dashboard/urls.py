from django.urls import path

from apps.dashboard import views

app_name = "dashboard"
urlpatterns = [
    path("", views.today, name="today"),
    path("search/", views.search, name="search"),
    path("set-up/", views.first_start, name="first_start"),
]
