from django.urls import path

from apps.receiver import views

app_name = "receiver"
urlpatterns = [
    path("", views.overview, name="settings"),
    path("change/", views.listener_edit, name="edit"),
    path("senders/add/", views.sender_edit, name="sender_add"),
    path("senders/<int:pk>/", views.sender_edit, name="sender"),
]
