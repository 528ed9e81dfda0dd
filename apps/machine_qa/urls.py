from django.urls import path

from apps.machine_qa.views import images, linacs, readings, results

app_name = "machine_qa"
urlpatterns = [
    path("", linacs.overview, name="overview"),
    path("linacs/<int:pk>/schedule/", linacs.schedule, name="schedule"),
    path("linacs/<int:pk>/sign/", linacs.sign_passes, name="sign_passes"),
    path("results/", results.result_list, name="results"),
    path("results/<int:pk>/", results.result_page, name="result"),
    path("results/<int:pk>/picture/", results.picture, name="picture"),
    path("results/<int:pk>/original/", results.original, name="original"),
    path("results/<int:pk>/withdraw/", results.withdraw, name="withdraw"),
    path("results/<int:pk>/unsign/", results.unsign, name="unsign"),
    path("results/<int:pk>/move/", results.move, name="move"),
    path("results/<int:pk>/correct/", readings.correct, name="correct"),
    path("readings/add/", readings.add, name="add"),
    path("sheets/import/", readings.import_sheet, name="import"),
    path("sheets/<int:pk>/undo/", readings.undo_sheet, name="undo_sheet"),
    path("images/", images.image_list, name="images"),
    path("images/add/", images.add, name="add_image"),
    path("images/<int:pk>/", images.image_page, name="image"),
    path("images/<int:pk>/preview/", images.preview, name="preview"),
    path("images/<int:pk>/original/", images.original, name="image_original"),
    path("images/<int:pk>/dismiss/", images.dismiss, name="dismiss"),
]
