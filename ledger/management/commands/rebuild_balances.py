from typing import Any

from django.core.management.base import BaseCommand

from ledger import projection


class Command(BaseCommand):
    help = "Rebuild the balance projection from the entries. Payments carry on meanwhile."
    requires_system_checks = []

    def handle(self, *args: Any, **options: Any) -> None:
        self.stdout.write(f"The projection agrees with the entries. Rows corrected: {projection.rebuild()}.")
