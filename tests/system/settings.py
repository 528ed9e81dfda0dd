"""The real settings for processes that tests start, with a quicker clock and a way to bring on faults."""

from qaplatform.settings import *  # noqa: F403
from qaplatform.settings import CELERY_BEAT_SCHEDULE, INSTALLED_APPS

INSTALLED_APPS.append("tests.system.faults.Faults")
CELERY_BEAT_SCHEDULE["tick"]["schedule"] = 1.0
