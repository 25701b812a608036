import signal
import sys
from typing import Any

from django.core.management.base import BaseCommand

from config.celery import refuse_cluster, run_beat


class Command(BaseCommand):
    help = "Send the timed tasks, such as sealing the ledger. A second beat does no harm."
    requires_system_checks = []

    def handle(self, *args: Any, **options: Any) -> None:
        refuse_cluster()
        # A container's first process ignores a signal that it has no handler for.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: sys.exit())
        run_beat()
