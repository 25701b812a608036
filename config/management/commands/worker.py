import os
import sys
from argparse import ArgumentParser
from typing import Any

from django.conf import settings
from django.core.management.base import BaseCommand

from config.celery import app
from config.pool import Pool
from core.collector import settle_collector
from core.models import Lane
from core.tasks import StopDrains

UPKEEP = "upkeep"
# Two, so that one slow chore does not hold up the sweep for missed wake-ups.
UPKEEP_SLOTS = 2
# Where they share cores, a request goes before a job: somebody is waiting for it.
NICENESS = 10


class Command(BaseCommand):
    help = "Run background work. To stop it, send SIGTERM to this process and not to its group."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--lane",
            action="extend",
            nargs="+",
            choices=[*Lane.values, UPKEEP],
            help="Serve only these. Some worker must serve each, upkeep included. The default is all.",
        )

    def handle(self, *args: Any, **options: Any) -> None:
        queues = sorted(set(options["lane"] or [*Lane.values, UPKEEP]))
        # A drain keeps its slot for as long as its lane has work, so each needs one of its own.
        slots = sum(UPKEEP_SLOTS if queue == UPKEEP else settings.DRAINS_PER_LANE for queue in queues)
        # The checks import every view, which a worker never runs.
        os.environ["CELERY_SKIP_CHECKS"] = "1"
        app.steps["worker"].add(StopDrains)
        worker = app.Worker(
            queues=queues,
            pool_cls=Pool,
            concurrency=slots,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
            loglevel="WARNING",
            quiet=True,
        )
        settle_collector()
        os.nice(NICENESS)
        worker.start()
        sys.exit(worker.exitcode)
