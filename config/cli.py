"""The `cuadre` command: Django's management commands, plus the ones that start the service."""

import gc
import os
import secrets
import sys

from config.launcher.files import home
from core.gc_tuning import tune_gc

HELP = {"help", "--help", "-h"}
# These read no data and sign nothing, so they run before anything is configured.
COMMANDS_WITHOUT_SECRETS = {"inspect_report", "verify_bundle"}
# These make the settings that Django needs, so they cannot be management commands.
LAUNCHERS = {
    "demo": "Run the service on throwaway data, with simulated providers and a shop",
    "up": "Run the whole service on this machine, and keep its data",
}


def main() -> None:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")
    command, *arguments = sys.argv[1:] or ["help"]
    if command in ("version", "--version"):
        from importlib.metadata import version

        print(f"cuadre {version('cuadre')}")
        return
    if command == "help" and arguments and arguments[0] in LAUNCHERS:
        command, arguments = arguments[0], ["--help"]
    if command in LAUNCHERS:
        from config.launcher.command import launch

        sys.exit(launch([command, *arguments], home=home()))
    if command in HELP | COMMANDS_WITHOUT_SECRETS or {"--help", "-h"} & set(arguments):
        os.environ.setdefault("DATABASE_URL", "postgres:///unused")
        os.environ.setdefault("REDIS_URL", "redis://unused")
        os.environ.setdefault("CUADRE_SECRET_KEY", secrets.token_urlsafe(48))
        os.environ.setdefault("CUADRE_ENCRYPTION_KEYS", secrets.token_hex(32))
    _load_settings()
    if command == "web":
        # This process only checks the settings, and each server loads the apps for itself.
        from config.management.commands.web import Command

        Command().run_from_argv(["cuadre", *sys.argv[1:]])
        return

    import django

    django.setup()
    tune_gc()
    if command in HELP and not arguments:
        _print_overview()
        return

    from django.core.management import execute_from_command_line

    execute_from_command_line(["cuadre", *sys.argv[1:]])


def own_commands() -> dict[str, str]:
    """Our management commands and the app of each, without Django's and the libraries'."""
    from django.core.management import get_commands

    ours = ("config", "console", "reconciliation", "webhooks", "payments", "ledger", "core")
    return {name: app for name, app in get_commands().items() if app in ours}


def _load_settings() -> None:
    from django.conf import settings
    from django.core.exceptions import ImproperlyConfigured

    # Loading makes no garbage, and searching for some takes a third of a short command's time.
    gc.disable()
    try:
        settings.INSTALLED_APPS  # noqa: B018
    except ImproperlyConfigured as error:
        if "DATABASE_URL" in os.environ:
            sys.exit(f"cuadre: {error}")
        sys.exit(
            f"cuadre: DATABASE_URL is not set, and nothing is running in {home()}.\n"
            "Start `cuadre up` in this folder, or set CUADRE_HOME to where it runs, or give the settings."
        )


def _print_overview() -> None:
    from django.core.management import load_command_class

    summaries = {
        name: load_command_class(app, name).help.partition(". ")[0].removesuffix(".")
        for name, app in own_commands().items()
    }
    print("Usage: cuadre COMMAND [--help]\n")
    for name, summary in [*LAUNCHERS.items(), *sorted(summaries.items())]:
        print(f"  {name:<19}{summary}")
    print("\n`cuadre help --commands` also lists Django's own.")


if __name__ == "__main__":
    main()
