"""Every setting comes from the environment; docs/settings.md lists them."""

import hashlib
import socket
import sys
from datetime import timedelta
from importlib.metadata import version
from ipaddress import ip_network
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import environ
from django.http.request import split_domain_port

from config import environment as env
from config.environment import setting

env.join_local_service()

BASE_DIR = Path(__file__).resolve().parent.parent

# Cuadre

PUBLIC_URL = setting("CUADRE_URL", env.origin, "http://127.0.0.1:8000")
DEMO = setting("CUADRE_DEMO", env.flag, False)
RELEASE = setting("CUADRE_RELEASE", str, version("cuadre"))
ENCRYPTION_KEYS = setting("CUADRE_ENCRYPTION_KEYS", env.several(env.encryption_key))
REDIS_URL = setting("REDIS_URL", env.url("redis", "rediss"))
WAKE_WORKERS = True
HOLD = setting("CUADRE_HOLD", env.flag, False)
MARK_FOLDER = setting("CUADRE_MARK_FOLDER", env.absolute_path, None)
DRAINS_PER_LANE = setting("CUADRE_DRAINS_PER_LANE", env.count, 1)
PRIVATE_ENDPOINT_NETWORKS = setting("CUADRE_PRIVATE_ENDPOINT_NETWORKS", env.several(ip_network), [])
CHALLENGE_LIMIT = timedelta(minutes=setting("CUADRE_CHALLENGE_MINUTES", env.count, 60))
UNSENT_LIMIT = timedelta(hours=setting("CUADRE_UNSENT_HOURS", env.count, 6))
RECEIPT_RETENTION = timedelta(days=setting("CUADRE_RECEIPT_RETENTION_DAYS", env.count, 90))
DELIVERY_RETENTION = timedelta(days=setting("CUADRE_DELIVERY_RETENTION_DAYS", env.count, 550))
PERSONAL_DATA_RETENTION = timedelta(days=setting("CUADRE_PERSONAL_DATA_DAYS", env.count, 540))
# For each merchant, in each web process.
WRITES_PER_SECOND = setting("CUADRE_WRITES_PER_SECOND", env.count, 2500)
READS_PER_SECOND = setting("CUADRE_READS_PER_SECOND", env.count, 10_000)
# For each client address, in each web process.
CHECKOUT_REQUESTS_PER_SECOND = setting("CUADRE_CHECKOUT_REQUESTS_PER_SECOND", env.count, 50)

# Monitoring

METRICS_TOKEN = setting("CUADRE_METRICS_TOKEN", str, "")
ALERT_EMAILS = setting("CUADRE_ALERT_EMAILS", env.several(env.email), [])
ALERT_WEBHOOK_URL = setting("CUADRE_ALERT_WEBHOOK_URL", env.url("https", "http"), "")
ALERT_WEBHOOK_SECRET = setting("CUADRE_ALERT_WEBHOOK_SECRET", env.signing_secret, "")
SENTRY_DSN = setting("SENTRY_DSN", env.url("https", "http"), "")
LOG_FORMAT = setting(
    "CUADRE_LOG_FORMAT", env.one_of("json", "text"), "text" if sys.stderr.isatty() else "json"
)
LOG_TRAIL = setting("CUADRE_LOG_TRAIL", env.flag, True)
BACKGROUND_CHORES = True

# Django

SECRET_KEY = setting("CUADRE_SECRET_KEY", env.secret)
SECRET_KEY_FALLBACKS = setting("CUADRE_OLD_SECRET_KEYS", env.several(env.secret), [])
DEBUG = False
ALLOWED_HOSTS = [
    split_domain_port(urlsplit(PUBLIC_URL).netloc)[0],
    "127.0.0.1",
    "localhost",
    *setting("CUADRE_OTHER_HOSTS", env.several(str), []),
]
ROOT_URLCONF = "config.urls"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "UTC"
USE_TZ = True
# Only what buyers read is translated. A regional entry shares its language's texts, and has its own formats.
_BUYER_LANGUAGES = "en en-au en-ca en-gb en-ie es es-ar es-co es-mx fr fr-be fr-ca fr-ch de de-ch pt pt-br"
LANGUAGES = [(code, code) for code in _BUYER_LANGUAGES.split()]
LANGUAGE_CODE = "en"
LOCALE_PATHS = [BASE_DIR / "payments" / "locale"]
APPEND_SLASH = True

INSTALLED_APPS = [
    "unfold.apps.BasicAppConfig",
    "django.contrib.admin.apps.SimpleAdminConfig",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.postgres",
    "django.contrib.staticfiles",
    "django_otp",
    "django_otp.plugins.otp_totp",
    "django_otp.plugins.otp_static",
    "axes",
    "pgtrigger",
    "rest_framework",
    "drf_spectacular",
    "drf_spectacular_sidecar",
    "core",
    "ledger",
    "payments",
    "webhooks",
    "reconciliation",
    "console",
    "config",
]

# For browsers only: config/wsgi.py routes the API and webhooks around it.
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "config.serving.database.DatabaseLimits",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django_otp.middleware.OTPMiddleware",
    "config.serving.bodies.small_until_logged_in",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "axes.middleware.AxesMiddleware",
]

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [BASE_DIR / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

FILE_UPLOAD_HANDLERS = ["console.finance.uploads.ToDisk"]

# Static files are served from where they are installed, so there is no collect step.
STATIC_URL = "/static/"
WHITENOISE_USE_FINDERS = True

# Behind such a pool nothing may outlive a transaction: no prepared statement, cursor or session setting.
TRANSACTION_POOLING = setting("CUADRE_TRANSACTION_POOLING", env.flag, False)
_database = setting("DATABASE_URL", env.database)
_connection_options = {
    "connect_timeout": 5,
    # A primary whose host vanishes closes nothing, and TCP alone would wait on it for up to two hours.
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 5,
    "tcp_user_timeout": 15_000,
    # Only core/db/ prepares statements: the ORM binds on the client, which never does.
    "prepare_threshold": None if TRANSACTION_POOLING else 0,
}
DATABASES = {
    "default": {
        **_database,
        "CONN_MAX_AGE": None,
        "DISABLE_SERVER_SIDE_CURSORS": TRANSACTION_POOLING,
        "OPTIONS": _connection_options | _database.get("OPTIONS", {}),
    }
}
# It is not among DATABASES, so only core/db/replica.py can reach it. Of several hosts, a standby is chosen.
if REPLICA := setting("CUADRE_REPLICA_URL", env.database, None):
    REPLICA["OPTIONS"] = {
        **_connection_options,
        "connect_timeout": 2,
        **REPLICA.get("OPTIONS", {}),
        "target_session_attrs": "standby",
    }

_https = PUBLIC_URL.startswith("https://")
CSRF_TRUSTED_ORIGINS = [PUBLIC_URL]
CSRF_COOKIE_SECURE = SESSION_COOKIE_SECURE = SECURE_SSL_REDIRECT = _https
SECURE_HSTS_SECONDS = 365 * 24 * 3600 if _https else 0
SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = _https
SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https") if _https else None

AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator", "OPTIONS": {"min_length": 12}},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]

globals().update(setting("EMAIL_URL", environ.Env.email_url_config, {}))
EMAIL_TIMEOUT = 10
DEFAULT_FROM_EMAIL = setting("CUADRE_MAIL_FROM", str, f"cuadre@{ALLOWED_HOSTS[0]}")

_log_handlers = {
    "stderr": {"class": "logging.StreamHandler", "formatter": "safe"},
    "ledger": {"class": "ledger.rejections.RejectionCounter"},
    **({"sentry": {"class": "core.monitoring.sentry.Reporter"}} if SENTRY_DSN else {}),
}
LOGGING: dict[str, Any] = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"safe": {"class": "core.monitoring.logs.Formatter"}},
    "handlers": _log_handlers,
    "root": {"handlers": list(_log_handlers), "level": "WARNING"},
    "loggers": {
        "django": {"level": "ERROR"},
        # Any scanner causes it, and it quotes the header.
        "django.security.DisallowedHost": {"level": "CRITICAL"},
        "_granian": {"level": "WARNING", "propagate": True},
    },
}

# The console

_BLUES = "eff6ff dbeafe bfdbfe 93c5fd 60a5fa 3b82f6 2563eb 1d4ed8 1e40af 1e3a8a 172554"
_TWO_FACTOR_LINKS = [
    {"title": "Recovery codes", "link": "/admin/recovery-codes/"},
    {"title": "New phone", "link": "/admin/new-phone/"},
]
UNFOLD = {
    "SITE_TITLE": "Cuadre",
    "SITE_HEADER": "Cuadre",
    "SITE_SUBHEADER": "Demo" if DEMO else urlsplit(PUBLIC_URL).netloc,
    "SITE_SYMBOL": "balance",
    "SITE_URL": None,
    "STYLES": [f"{STATIC_URL}console/console.css"],
    "SCRIPTS": [f"{STATIC_URL}console/console.js"],
    "ACCOUNT": {
        "navigation": [
            {"title": "Change password", "link": "/admin/password/"},
            {"title": "My mail", "link": "/admin/mail/"},
            *([] if DEMO else _TWO_FACTOR_LINKS),
        ]
    },
    "COLORS": {
        "primary": {
            str(weight): f"#{blue}"
            for weight, blue in zip([50, *range(100, 1000, 100), 950], _BLUES.split(), strict=True)
        }
    },
}
LOGIN_REDIRECT_URL = "admin:index"
LOGOUT_REDIRECT_URL = "admin:login"
CSRF_FAILURE_VIEW = "console.login.stale_forms.explain"
# One shift.
SESSION_COOKIE_AGE = 12 * 3600
OTP_TOTP_ISSUER = f"Cuadre {ALLOWED_HOSTS[0]}"

# How many proxies of ours append to X-Forwarded-For. HTTPS needs at least the one that ends TLS.
PROXIES = setting("CUADRE_PROXIES", lambda text: 0 if text == "0" else env.count(text), int(_https))
AUTHENTICATION_BACKENDS = ["axes.backends.AxesStandaloneBackend", "django.contrib.auth.backends.ModelBackend"]
AXES_ENABLED = not DEMO
# One name from one address, so that a stranger can lock out neither a person nor an office.
AXES_LOCKOUT_PARAMETERS = [["username", "ip_address"]]
AXES_CLIENT_IP_CALLABLE = "console.login.lockout.client_address"
AXES_FAILURE_LIMIT = 5
AXES_COOLOFF_TIME = timedelta(minutes=15)
AXES_RESET_COOL_OFF_ON_FAILURE_DURING_LOCKOUT = False
AXES_RESET_ON_SUCCESS = True
AXES_LOCKOUT_TEMPLATE = "console/login/locked.html"

# The API

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
    "DEFAULT_PARSER_CLASSES": ["rest_framework.parsers.JSONParser"],
    "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
    "UNAUTHENTICATED_USER": None,
}
SPECTACULAR_SETTINGS = {
    "TITLE": "Cuadre",
    "VERSION": "1",
    "OAS_VERSION": "3.1.0",
    "SERVE_INCLUDE_SCHEMA": False,
    "SWAGGER_UI_DIST": "SIDECAR",
    "SWAGGER_UI_FAVICON_HREF": "SIDECAR",
    "POSTPROCESSING_HOOKS": ["payments.api.schema.finish_schema", "payments.api.guide.add_guide"],
}

# Celery

# Starts every Redis key, so that installations can share one Redis. It stays the same across a failover,
# a restore and a change of secrets.
_installation = hashlib.sha256(f"{PUBLIC_URL} {_database['NAME']}".encode())
REDIS_PREFIX = f"cuadre:{_installation.hexdigest()[:12]}:"
CELERY_BROKER_URL = REDIS_URL
CELERY_BROKER_CONNECTION_MAX_RETRIES = None
# Otherwise a worker exits on any error that Redis answers, as it does in a failover or when it is full.
CELERY_BROKER_CHANNEL_ERROR_RETRY = True
# Otherwise any certificate is accepted, and the password is sent to whoever shows it.
CELERY_BROKER_USE_SSL = {"ssl_cert_reqs": "required"} if REDIS_URL.startswith("rediss:") else False
CELERY_BROKER_TRANSPORT_OPTIONS = {
    "global_keyprefix": REDIS_PREFIX,
    "socket_timeout": 5,
    "socket_connect_timeout": 2,
    # A worker waits for messages with no time limit, so only this shows that Redis's host has vanished.
    "socket_keepalive": True,
    "socket_keepalive_options": {
        getattr(socket, name): value
        for name, value in (("TCP_KEEPIDLE", 5), ("TCP_KEEPINTVL", 2), ("TCP_KEEPCNT", 5))
        if hasattr(socket, name)
    },
}
CELERY_TASK_DEFAULT_QUEUE = "upkeep"
CELERY_TASK_IGNORE_RESULT = True
CELERY_TASK_PUBLISH_RETRY = False
CELERY_WORKER_PREFETCH_MULTIPLIER = 1
CELERY_WORKER_ENABLE_REMOTE_CONTROL = False
CELERY_WORKER_HIJACK_ROOT_LOGGER = False
# Celery's Django fix-up otherwise closes the connection, and its prepared statements, after every task.
CELERY_DB_REUSE_MAX = 100_000

env.refuse_misspelt()
