import os
from ipaddress import ip_network

# tests/conftest.py starts a private PostgreSQL and points the connection at it.
os.environ["DATABASE_URL"] = "postgres://127.0.0.1:1/cuadre"
os.environ["REDIS_URL"] = "redis://127.0.0.1:1"
os.environ["CUADRE_SECRET_KEY"] = "test-" * 12
os.environ["CUADRE_ENCRYPTION_KEYS"] = "11" * 32

from config.settings import *  # noqa: F403

# Tests drain the lanes themselves, except those that start the real processes.
WAKE_WORKERS = False
PRIVATE_ENDPOINT_NETWORKS = [ip_network("127.0.0.0/8")]
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
# Tests flush the counts and watch for alerts themselves.
BACKGROUND_CHORES = False
# Otherwise each new test client begins by listing every static file.
WHITENOISE_AUTOREFRESH = True
