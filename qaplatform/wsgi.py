import gc
import os
import tempfile

from django.core.wsgi import get_wsgi_application
from django.urls import get_resolver

from qaplatform import home

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "qaplatform.settings")
tempfile.tempdir = str(home.private_dir("tmp"))  # waitress buffers uploads there
application = get_wsgi_application()

# Load every page now, and keep the collector away from it all: a full collection stalls a request.
get_resolver().check()
gc.freeze()
