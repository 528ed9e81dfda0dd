from django.urls import path

from apps.measurements.models import Measurement, PointDose
from apps.measurements.views import attachments, point_doses, portal, results, sheets

app_name = "measurements"
urlpatterns = [
    path("", results.measurement_list, name="list"),
    path("unlinked/", results.unlinked_list, name="unlinked"),
    path("unlinked/link/", results.link_ticked, name="link_ticked"),
    path("<int:pk>/", results.measurement_detail, name="detail"),
    path("<int:pk>/correct/", results.measurement_correct, name="correct"),
    path("<int:pk>/withdraw/", results.measurement_withdraw, name="withdraw"),
    path("<int:pk>/link/", results.measurement_link, name="link"),
    path("plan/<int:pk>/add/", results.measurement_add, name="add"),
    path("<int:pk>/attach/", attachments.attach, {"model": Measurement}, name="attach"),
    path("attachments/<int:pk>/", attachments.attachment_download, name="attachment"),
    path("attachments/<int:pk>/withdraw/", attachments.attachment_withdraw, name="withdraw_attachment"),
    path("chamber/", point_doses.point_dose_list, name="point_doses"),
    path("plan/<int:pk>/chamber/", point_doses.point_dose_add, name="add_point_dose"),
    path("chamber/<int:pk>/", point_doses.point_dose_detail, name="point_dose"),
    path("chamber/<int:pk>/correct/", point_doses.point_dose_correct, name="correct_point_dose"),
    path("chamber/<int:pk>/withdraw/", point_doses.point_dose_withdraw, name="withdraw_point_dose"),
    path("chamber/<int:pk>/attach/", attachments.attach, {"model": PointDose}, name="attach_to_point_dose"),
    path("imports/", sheets.sheet_list, name="imports"),
    path("import/", sheets.sheet_upload, name="import"),
    path("import/<int:pk>/", sheets.sheet_preview, name="sheet"),
    path("import/<int:pk>/store/", sheets.sheet_store, name="store"),
    path("import/<int:pk>/undo/", sheets.sheet_undo, name="undo"),
    path("import/<int:pk>/original/", sheets.sheet_original, name="original"),
    path("portal/", portal.comparison_upload, name="compare"),
    path("plan/<int:pk>/portal/", portal.comparison_upload, name="compare"),
    path("portal/<int:pk>/", portal.comparison_detail, name="comparison"),
    path("portal/<int:pk>/move/", portal.comparison_move, name="move_comparison"),
    path("portal/<int:pk>/withdraw/", portal.comparison_withdraw, name="withdraw_comparison"),
    path("images/", portal.image_list, name="images"),
    path("images/<int:pk>/", portal.image_detail, name="image"),
    path("images/<int:pk>/pair/", portal.image_pair, name="pair"),
]
