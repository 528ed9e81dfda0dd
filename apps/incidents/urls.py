from django.urls import path

from apps.incidents import views

app_name = "incidents"
urlpatterns = [
    path("", views.incident_list, name="list"),
    path("machines/<int:pk>/report/", views.report, name="report"),
    path("<int:pk>/", views.incident_page, name="detail"),
    path("<int:pk>/pdf/", views.incident_pdf, name="pdf"),
    path("<int:pk>/note/", views.note, name="note"),
    path("<int:pk>/service/", views.service, name="service"),
    path("<int:pk>/return/", views.return_to_use, name="return"),
    path("<int:pk>/mistake/", views.mistake, name="mistake"),
    path("entries/<int:pk>/withdraw/", views.withdraw, name="withdraw"),
]
