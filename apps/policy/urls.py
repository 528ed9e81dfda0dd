from django.urls import path

from apps.policy import views

app_name = "policy"
urlpatterns = [
    path("", views.policy_page, name="current"),
    path("<int:number>/", views.policy_page, name="version"),
    path("edit/", views.edit, name="edit"),
    path("offer/", views.offer, name="offer"),
    path("drafts/<int:pk>/", views.draft_page, name="draft"),
    path("first-treatment/<int:pk>/", views.first_treatment, name="start"),
    path("records/", views.record_list, name="records"),
    path("records/<int:pk>/", views.record_page, name="record"),
]
