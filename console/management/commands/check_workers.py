from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from console.common.task_leases import UPKEEP
from console.monitoring.conditions import silent_lanes
from core.models import Lane


class Command(BaseCommand):
    help = "A health check: fail if no worker has served a lane in the last minute."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--lane",
            action="extend",
            nargs="+",
            choices=[*Lane.values, UPKEEP],
            help="The default is all but upkeep, which also needs beat and Redis.",
        )

    def handle(self, *args: Any, **options: Any) -> None:
        if silent := [lane for lane in silent_lanes() if lane in (options["lane"] or Lane.values)]:
            raise CommandError(f"No worker has served {', '.join(silent)} in the last minute.")
