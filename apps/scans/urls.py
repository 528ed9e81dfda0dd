from django.urls import path

from apps.scans.views import detectors, factors, files, preparations, scans, sets

app_name = "scans"
urlpatterns = [
    path("", sets.set_list, name="list"),
    path("upload/", files.upload, name="upload"),
    path("<int:pk>/", sets.set_detail, name="detail"),
    path("<int:pk>/upload/", files.upload, name="add_files"),
    path("<int:pk>/settings/", sets.set_edit, name="edit"),
    path("<int:pk>/correct/", sets.set_correct, name="correct"),
    path("<int:pk>/accept/", sets.set_accept, name="accept"),
    path("<int:pk>/export/", sets.set_export, name="export"),
    path("<int:pk>/report/", sets.set_report, name="report"),
    path("<int:pk>/prepare/", preparations.prepare, name="prepare"),
    path("<int:pk>/undo/<int:preparation_pk>/", preparations.undo_preparation, name="undo"),
    path("steps/<int:pk>/undo/", preparations.undo_step, name="undo_step"),
    path("<int:pk>/factors/", factors.add, name="add_factors"),
    path("factors/<int:pk>/", factors.change, name="change_factors"),
    path("factors/<int:pk>/withdraw/", factors.withdraw, name="withdraw_factors"),
    path("factors/<int:pk>/original/", factors.original, name="original_factors"),
    path("files/<int:pk>/", files.file_answer, name="answer"),
    path("files/<int:pk>/move/", files.file_move, name="move"),
    path("files/<int:pk>/withdraw/", files.file_withdraw, name="withdraw"),
    path("files/<int:pk>/restore/", files.file_restore, name="restore"),
    path("files/<int:pk>/read-again/", files.file_read_again, name="read_again"),
    path("files/<int:pk>/original/", files.file_download, name="original"),
    path("curves/<int:pk>/", scans.scan_detail, name="scan"),
    path("trends/", scans.trends, name="trends"),
    path("detectors/", detectors.detector_list, name="detectors"),
    path("detectors/add/", detectors.detector_edit, name="detector_add"),
    path("detectors/<int:pk>/", detectors.detector_edit, name="detector_edit"),
    path("train/", detectors.train, name="train"),
]
