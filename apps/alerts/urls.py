from django.urls import path

from apps.alerts import views

app_name = "alerts"
urlpatterns = [
    path("", views.outbox, name="list"),
    path("server/", views.server_edit, name="server"),
    path("test/", views.send_test, name="test"),
    path("retry/", views.retry, name="retry"),
    path("<int:pk>/", views.mail_detail, name="mail"),
    path("<int:pk>/give-up/", views.give_up, name="give_up"),
]
