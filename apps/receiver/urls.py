from django.urls import path

from apps.receiver import views

app_name = "receiver"
urlpatterns = [
    path("", views.overview, name="settings"),
    path("change/", views.listener_edit, name="edit"),
    path("on/", views.switch, {"on": True}, name="switch_on"),
    path("off/", views.switch, {"on": False}, name="switch_off"),
    path("senders/add/", views.sender_edit, name="sender_add"),
    path("senders/<int:pk>/", views.sender_edit, name="sender"),
]
