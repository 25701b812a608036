from argparse import ArgumentParser
from typing import Any

import orjson
from django.core.management.base import BaseCommand
from django.utils import timezone

from core.cases import lifecycle
from core.outbox import lanes


class Command(BaseCommand):
    help = "Show each lane's backlog and the open cases."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--json", action="store_true")

    def handle(self, *args: Any, **options: Any) -> None:
        statuses, open_cases = lanes.statuses(), lifecycle.count_open()
        if options["json"]:
            self.stdout.write(orjson.dumps({"lanes": statuses, "open_cases": open_cases}).decode())
            return
        self.stdout.write(f"{'Lane':<20}{'Depth':>8}{'Oldest':>10}{'Worker seen':>14}  Top error")
        for lane, status in statuses.items():
            name = f"{lane} (paused)" if status["paused"] else lane
            age, beat = status["oldest_age_seconds"], status["last_heartbeat"]
            oldest = "-" if age is None else f"{age:.0f} s"
            seen = f"{(timezone.now() - beat).total_seconds():.0f} s ago" if beat else "never"
            self.stdout.write(
                f"{name:<20}{status['depth']:>8}{oldest:>10}{seen:>14}  {status['top_error'] or '-'}"
            )
        listed = ", ".join(f"{count} {reason}" for reason, count in sorted(open_cases.items()))
        self.stdout.write(f"\nOpen cases: {listed or 'none'}")
