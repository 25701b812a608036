from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand, CommandError
from django.utils import timezone

from core.models import Lane, LaneState
from core.outbox.lanes import SILENCE


class Command(BaseCommand):
    help = "A health check: fail if no worker has served a lane in the last minute."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--lane", action="extend", nargs="+", choices=Lane.values, help="The default is all."
        )

    def handle(self, *args: Any, **options: Any) -> None:
        served = LaneState.objects.filter(heartbeat_at__gt=timezone.now() - SILENCE).in_bulk()
        if silent := [lane for lane in options["lane"] or Lane.values if lane not in served]:
            raise CommandError(f"No worker has served {', '.join(silent)} in the last minute.")
