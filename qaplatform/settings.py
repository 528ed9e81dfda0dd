"""Settings, from the environment. docs/installation.md lists the variables."""

import gc
from datetime import timedelta
from importlib.util import find_spec
from pathlib import Path

import environ

from apps.files.locations import storage_settings
from qaplatform import home, variables
from qaplatform.broker import broker_settings

# At Python's default of 700, the collector walks through all that is imported again and again.
gc.set_threshold(50_000)

env = environ.Env()
PACKAGE_DIR = Path(__file__).resolve().parent
DATA_DIR = home.data_dir()
DEMO = home.is_demo()

SECRET_KEY = home.secret("secret_key")
_loopback = ["127.0.0.1", "localhost"]
_published = [host for host in variables.names("QAPLATFORM_HOSTS") if host not in _loopback]
ALLOWED_HOSTS = [*_published, *_loopback]
ROOT_URLCONF = "qaplatform.urls"
TIME_ZONE = "UTC"  # pages and reports use the clinic's zone, which is in the database
USE_I18N = False
FORMAT_MODULE_PATH = "qaplatform.formats"

INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.postgres",
    "django.contrib.staticfiles",
    "django.forms",
    "axes",
    "django_filters",
    "django_htmx",
    "django_tables2",
    "ninja",
    "pgtrigger",
    "apps.core",
    "apps.audit",
    "apps.manual",
    "apps.accounts",
    "apps.accounts.directory",
    "apps.files",
    "apps.jobs",
    "apps.machines",
    "apps.registry",
    "apps.imaging",
    "apps.plans",
    "apps.policy",
    "apps.deliveries",
    "apps.scans",
    "apps.dose",
    "apps.measurements",
    "apps.beams",
    "apps.dose_checks",
    "apps.incidents",
    "apps.machine_qa",
    "apps.predictions",
    "apps.upgrades",
    "apps.review",
    "apps.intake",
    "apps.trends",
    "apps.reports",
    "apps.alerts",
    "apps.receiver",
    "apps.operations",
    "apps.dashboard",
    "apps.api",
    "apps.demo",
    "apps.wiring",
]

MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "apps.core.middleware.SafetyMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "apps.core.submissions.SubmissionMiddleware",
    "apps.accounts.middleware.IdleTimeoutMiddleware",
    "apps.core.middleware.AccessMiddleware",
    "apps.machines.middleware.ClinicTimeMiddleware",
    "apps.audit.middleware.DownloadMiddleware",
    "axes.middleware.AxesMiddleware",
]

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [PACKAGE_DIR / "templates", PACKAGE_DIR.parent / "templates"],  # in a wheel; in a checkout
        "APP_DIRS": True,
        "OPTIONS": {
            "builtins": ["apps.core.templatetags.ui"],
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "qaplatform.navigation.context",
            ],
        },
    }
]
FORM_RENDERER = "apps.core.forms.Renderer"
FILTERS_EMPTY_CHOICE_LABEL = "All"
DJANGO_TABLES2_TEMPLATE = "core/table.html"
MESSAGE_STORAGE = "django.contrib.messages.storage.session.SessionStorage"  # they can name a patient

_database = home.connection_parameters()
_named = {"NAME": "dbname", "USER": "user", "PASSWORD": "password", "HOST": "host", "PORT": "port"}
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        **{setting: _database.get(key, "") for setting, key in _named.items()},
        "OPTIONS": {key: value for key, value in _database.items() if key not in _named.values()},
        "CONN_MAX_AGE": None,
        "CONN_HEALTH_CHECKS": True,
    }
}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

CELERY_BROKER_URL, CELERY_BROKER_TRANSPORT_OPTIONS, CELERY_BROKER_USE_SSL = broker_settings(
    home.configured("QAPLATFORM_BROKER_URL"), _database
)
CELERY_BROKER_CONNECTION_MAX_RETRIES = None
CELERY_TASK_IGNORE_RESULT = True
CELERY_TASK_PUBLISH_RETRY = False  # the sweeper sends again, so no page waits for a dead broker
CELERY_TASK_DEFAULT_QUEUE = "cpu"
CELERY_WORKER_ENABLE_REMOTE_CONTROL = False
CELERY_WORKER_HIJACK_ROOT_LOGGER = False
CELERY_DB_REUSE_MAX = 1000
CELERY_BEAT_SCHEDULE = {"tick": {"task": "jobs.tick", "schedule": 15.0, "options": {"expires": 15}}}

STORAGES = {
    "default": storage_settings(),
    "staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.StaticFilesStorage"},
}
BACKUP_DIR = Path(env.str("QAPLATFORM_BACKUP_DIR", default="") or DATA_DIR / "backups").expanduser().resolve()
BACKUP_AT = variables.time_or_off("QAPLATFORM_BACKUP_AT", "off" if DEMO else "04:00")
BACKUP_PUBLIC_KEY = variables.public_key_or_off("QAPLATFORM_BACKUP_PUBLIC_KEY")
BACKUPS_KEPT = variables.count("QAPLATFORM_BACKUPS_KEPT", 14)
STATIC_URL = "/static/"
_plotly = Path(find_spec("plotly").origin).parent  # type: ignore[union-attr,arg-type]
STATICFILES_DIRS = [PACKAGE_DIR / "static", ("plotly", _plotly / "package_data")]
WHITENOISE_USE_FINDERS = True
WHITENOISE_MAX_AGE = 3600

MAX_REQUEST_BYTES = 2 * 1024**3
FILE_UPLOAD_HANDLERS = [
    "django.core.files.uploadhandler.MemoryFileUploadHandler",
    "apps.files.uploads.SpoolingUploadHandler",
]
DATA_UPLOAD_MAX_NUMBER_FILES = 1000
DATA_UPLOAD_MAX_NUMBER_FIELDS = 5000

AUTH_USER_MODEL = "accounts.User"
AUTHENTICATION_BACKENDS = [
    "axes.backends.AxesStandaloneBackend",
    "django.contrib.auth.backends.ModelBackend",
    "apps.accounts.directory.backend.DirectoryBackend",
]
LDAP = {name: value for name, value in env.ENVIRON.items() if name.startswith("QAPLATFORM_LDAP_") and value}
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator", "OPTIONS": {"min_length": 12}},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
    {"NAME": "django.contrib.auth.password_validation.UserAttributeSimilarityValidator"},
]
LOGIN_URL = LOGOUT_REDIRECT_URL = "accounts:login"
LOGIN_REDIRECT_URL = "/"
IDLE_TIMEOUT_S = variables.count("QAPLATFORM_IDLE_MINUTES", 30) * 60
SESSION_EXPIRE_AT_BROWSER_CLOSE = True
SESSION_COOKIE_NAME = "qaplatform_demo" if DEMO else "qaplatform"  # cookies ignore the port
AXES_FAILURE_LIMIT = 5
AXES_COOLOFF_TIME = timedelta(minutes=15)
AXES_LOCKOUT_PARAMETERS = ["username"]  # a whole department can share one address
AXES_USERNAME_CALLABLE = "apps.accounts.lockout.username"
AXES_RESET_ON_SUCCESS = True
AXES_RESET_COOL_OFF_ON_FAILURE_DURING_LOCKOUT = False
AXES_DISABLE_ACCESS_LOG = True  # the audit trail has it
AXES_LOCKOUT_TEMPLATE = "accounts/locked.html"
SILENCED_SYSTEM_CHECKS = ["axes.W006"]  # locking by name alone is deliberate

if variables.switch("QAPLATFORM_BEHIND_TLS", bool(_published)):
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_SSL_REDIRECT = SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = True
    SECURE_REDIRECT_EXEMPT = [r"^healthz$"]
    SECURE_HSTS_SECONDS = 365 * 24 * 3600
    SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True
elif not _published:  # these ask for TLS, and no request leaves the machine
    SILENCED_SYSTEM_CHECKS += ["security.W004", "security.W008", "security.W012", "security.W016"]

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "plain": {
            "()": "qaplatform.logs.WithoutErrorText",
            "fmt": "%(asctime)s %(levelname)s %(name)s: %(message)s",
        }
    },
    "handlers": {"console": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["console"], "level": "WARNING"},
    "loggers": {
        "django": {"handlers": [], "level": "ERROR"},
        "axes": {"level": "ERROR"},
        "waitress": {"level": "ERROR"},
    },
}
