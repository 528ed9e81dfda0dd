from django.urls import path

from apps.measurements import portal_views, sheet_views, views

app_name = "measurements"
urlpatterns = [
    path("", views.measurement_list, name="list"),
    path("unlinked/", views.unlinked_list, name="unlinked"),
    path("unlinked/link/", views.link_ticked, name="link_ticked"),
    path("<int:pk>/", views.measurement_detail, name="detail"),
    path("<int:pk>/correct/", views.measurement_correct, name="correct"),
    path("<int:pk>/withdraw/", views.measurement_withdraw, name="withdraw"),
    path("<int:pk>/link/", views.measurement_link, name="link"),
    path("plan/<int:pk>/add/", views.measurement_add, name="add"),
    path("imports/", sheet_views.sheet_list, name="imports"),
    path("import/", sheet_views.sheet_upload, name="import"),
    path("import/<int:pk>/", sheet_views.sheet_preview, name="sheet"),
    path("import/<int:pk>/store/", sheet_views.sheet_store, name="store"),
    path("import/<int:pk>/undo/", sheet_views.sheet_undo, name="undo"),
    path("import/<int:pk>/original/", sheet_views.sheet_original, name="original"),
    path("portal/", portal_views.comparison_upload, name="compare"),
    path("plan/<int:pk>/portal/", portal_views.comparison_upload, name="compare"),
    path("portal/<int:pk>/", portal_views.comparison_detail, name="comparison"),
    path("portal/<int:pk>/move/", portal_views.comparison_move, name="move_comparison"),
    path("portal/<int:pk>/withdraw/", portal_views.comparison_withdraw, name="withdraw_comparison"),
    path("images/", portal_views.image_list, name="images"),
    path("images/<int:pk>/", portal_views.image_detail, name="image"),
    path("images/<int:pk>/pair/", portal_views.image_pair, name="pair"),
]
