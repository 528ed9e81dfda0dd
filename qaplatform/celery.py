"""The Celery application. Messages carry only a job's id: the Job row is the truth."""

import os
import warnings

from celery import Celery
from kombu.transport import TRANSPORT_ALIASES

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "qaplatform.settings")
os.environ.setdefault("CELERY_SKIP_CHECKS", "1")  # they would load every page into every worker
# Its warning about running as root is for pickled messages, and ours are JSON.
warnings.filterwarnings("ignore", "You're running the worker with superuser privileges")
TRANSPORT_ALIASES["pgmq"] = "qaplatform.transport:Transport"

app = Celery("qaplatform", include=["apps.jobs.worker"])
app.config_from_object("django.conf:settings", namespace="CELERY")
