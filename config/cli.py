"""The `cuadre` command: Django's management commands, plus the ones that start the service."""

import os
import secrets
import sys

from config.environment import home

# These read no data and sign nothing, so they run before anything is configured.
COMMANDS_WITHOUT_SECRETS = {"help", "--help", "-h", "inspect_report", "verify_bundle"}
# These make the settings that Django needs, so they cannot be management commands.
LAUNCHERS = ("demo", "up")


def main() -> None:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")
    command, *arguments = sys.argv[1:] or ["help"]
    if command == "help" and arguments and arguments[0] in LAUNCHERS:
        command, arguments = arguments[0], ["--help"]
    if command in LAUNCHERS:
        from sandbox.local.launcher import launch

        sys.exit(launch([command, *arguments], home=home()))
    if command in COMMANDS_WITHOUT_SECRETS or "--help" in sys.argv:
        os.environ.setdefault("DATABASE_URL", "postgres:///unused")
        os.environ.setdefault("REDIS_URL", "redis://unused")
        os.environ.setdefault("CUADRE_SECRET_KEY", secrets.token_urlsafe(48))
        os.environ.setdefault("CUADRE_ENCRYPTION_KEYS", secrets.token_hex(32))

    from django.conf import settings
    from django.core.exceptions import ImproperlyConfigured
    from django.core.management import execute_from_command_line

    try:
        settings.INSTALLED_APPS  # noqa: B018
    except ImproperlyConfigured as error:
        sys.exit(f"cuadre: {error}")
    execute_from_command_line(["cuadre", *sys.argv[1:]])
    if command in ("help", "--help", "-h") and not arguments:
        print("\n[on one machine]", *LAUNCHERS, sep="\n    ")


if __name__ == "__main__":
    main()
