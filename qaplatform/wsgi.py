import gc
import os

from django.core.wsgi import get_wsgi_application
from django.urls import get_resolver

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "qaplatform.settings")
application = get_wsgi_application()

# Load every page now, and keep the collector away from it all: a full collection stalls a request.
get_resolver().check()
gc.freeze()
