"""Settings for benchmarks that work straight on the scratch database that DATABASE_URL names."""

import os

import django

# Fixed, so that one benchmark can open the made-up credentials that another has stored.
KEYS = {"CUADRE_SECRET_KEY": "benchmark-" * 6, "CUADRE_ENCRYPTION_KEYS": "be" * 32}


def set_up_django() -> None:
    if "DATABASE_URL" not in os.environ:
        raise SystemExit("Set DATABASE_URL to a scratch database. Journals can never be deleted from it.")
    os.environ.update(KEYS, DJANGO_SETTINGS_MODULE="config.settings", REDIS_URL="redis://127.0.0.1:1")
    django.setup()
