"""Drains a lane in a process that lives only while there is work. `worker --single-process` does so for imports.

The worker keeps the lane's slot. Before each turn the child asks it whether to go on, over a socket on standard
input. So the child stops when the worker stops or dies, and the slot lapses if either of them freezes.
"""

import logging
import os
import signal
import socket
import subprocess
import sys
from argparse import ArgumentParser
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from core.models import Lane
from core.outbox import lanes
from core.outbox.drain import Drain

logger = logging.getLogger(__name__)

# Longer than other drains wait for more work, since starting again costs a second of CPU.
LINGER = timedelta(seconds=5)
# On top of the worker's own, so that the lanes on its threads go first.
EXTRA_NICENESS = 5
ASK, GO_ON, STOP = b"?", b"y", b"n"


class ChildDrain(Drain):
    def run(self, keep_going: Callable[[], bool] = lambda: True, **_: Any) -> None:
        if not lanes.needs_a_drain(self.lane):
            return
        ours, theirs = socket.socketpair()
        with theirs:
            child = subprocess.Popen(
                [sys.executable, "-P", "-m", "config.cli", "drain", self.lane], stdin=theirs.fileno()
            )
        with child, ours, suppress(ConnectionError):
            while ours.recv(1):
                ours.send(GO_ON if keep_going() else STOP)
        if child.returncode:
            logger.error("the process of lane %s exited with %s", self.lane, child.returncode)


class Command(BaseCommand):
    help = "Run a lane's jobs for a worker. Only `cuadre worker --single-process` starts it."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("lane", choices=Lane.values, help="The lane.")

    def handle(self, *args: Any, **options: Any) -> None:
        try:
            worker = socket.socket(fileno=sys.stdin.fileno())
        except OSError:
            raise CommandError("Only a worker starts this command. Run `cuadre worker`.") from None
        # Ctrl-C reaches the worker too, which then stops this process between two turns.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        os.nice(EXTRA_NICENESS)

        def keep_going() -> bool:
            with suppress(ConnectionError):
                worker.send(ASK)
                return worker.recv(1) == GO_ON
            return False

        Drain(options["lane"]).run(keep_going, linger=LINGER)
