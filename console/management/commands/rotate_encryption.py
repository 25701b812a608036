from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from console.maintenance import rotation
from core.audit.audit_log import shell_actor


class Command(BaseCommand):
    help = "Encrypt everything again with the first key of CUADRE_ENCRYPTION_KEYS, while the service runs."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--check", action="store_true", help="Only count what is under another key.")

    def handle(self, *args: Any, **options: Any) -> None:
        left = unreadable = 0
        for result in rotation.rotate(actor=shell_actor(), check_only=options["check"]):
            self.stdout.write(
                f"{result.column!s:<36}{result.changed:>10} encrypted again{result.left:>10} left"
            )
            left, unreadable = left + result.left, unreadable + result.unreadable
        if unreadable:
            raise CommandError(
                f"{unreadable} values open with none of the keys. Add the one that made them to CUADRE_ENCRYPTION_KEYS."
            )
        if left:
            raise CommandError(
                f"Keep the old keys: {left} values are still under them. "
                "See that every process has the new key first, and run `cuadre rotate_encryption` again."
            )
        self.stdout.write(
            "Everything is under the first key. If every process has that one first, the others can go.\n"
            "Older backups still need them."
        )
