from django.urls import path

from apps.review import beam_views, field_views, patient_views, views

app_name = "review"
urlpatterns = [
    path("", views.plan_list, name="list"),
    path("sign/", views.sign_together, name="together"),
    path("<int:pk>/", views.plan_page, name="plan"),
    path("<int:pk>/decide/", views.decide, name="decide"),
    path("<int:pk>/note/", views.note, name="note"),
    path("<int:pk>/beams/", beam_views.beams_panel, name="beams"),
    path("<int:pk>/beams/<int:number>/", beam_views.apertures_panel, name="apertures"),
    path("<int:pk>/why/", beam_views.why_panel, name="why"),
    path("<int:pk>/fractions/", views.fractions_export, name="fractions"),
    path("<int:pk>/original/", views.plan_original, name="original"),
    path("<int:pk>/report/", views.plan_report, name="report"),
    path("patients/", patient_views.patient_list, name="patients"),
    path("patients/<int:pk>/", patient_views.patient_page, name="patient"),
    path("fields/<int:pk>/", field_views.field_page, name="field"),
    path("fields/<int:pk>/explorer/", field_views.field_explorer, name="explorer"),
    path("fields/<int:pk>/maps/", field_views.field_maps, name="maps"),
]
