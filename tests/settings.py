"""The real settings, pointed at a folder of this process's own and never at anyone's servers."""

import os
import tempfile

for name in [name for name in os.environ if name.startswith(("QAPLATFORM_", "DATABASE_", "CELERY_"))]:
    if name != "QAPLATFORM_REAL_DATA":
        del os.environ[name]
os.environ.update(
    QAPLATFORM_DATA_DIR=f"{tempfile.gettempdir()}/qaplatform-tests-{os.getpid()}",
    QAPLATFORM_SECRET_KEY="tests",
    QAPLATFORM_DATABASE_PASSWORD="tests",
    QAPLATFORM_DATABASE_OWNER_PASSWORD="tests-owner",
    DJANGO_ALLOW_ASYNC_UNSAFE="1",  # Playwright runs an event loop in the test's thread
)

from qaplatform.settings import *  # noqa: E402, F403

PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
