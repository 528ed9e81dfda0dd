from django.urls import path

from apps.upgrades import views

app_name = "upgrades"
urlpatterns = [
    path("", views.rereading_list, name="list"),
    path("<int:pk>/", views.rereading_page, name="rereading"),
]
