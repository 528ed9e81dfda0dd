"""The Celery application. Messages carry only a job's id: the Job row is the truth."""

import os

from celery import Celery

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "qaplatform.settings")
os.environ.setdefault("CELERY_SKIP_CHECKS", "1")  # they would load every page into every worker

app = Celery("qaplatform", include=["apps.jobs.worker"])
app.config_from_object("django.conf:settings", namespace="CELERY")
