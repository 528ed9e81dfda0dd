from django.urls import path

from apps.scans.views import detectors, files, scans, sets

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
