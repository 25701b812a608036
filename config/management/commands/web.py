import json
import os
import sys
from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand

from config.celery import refuse_cluster
from config.environment import count

# One process serves the peak of 500 payments a second, and fewer processes gather larger batches.
MOST_WORKERS = 4
# A request waits only for PostgreSQL, so a few threads fill a core. Each keeps one connection.
THREADS = 4
# Under a second of one worker's work. Past it a request waits a second more, and then gets a 503.
BACKPRESSURE = 1024


class Command(BaseCommand):
    help = "Serve the API, the providers' webhooks and the console."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        parser.add_argument("--host", default="127.0.0.1", help="The IP address to listen on (%(default)s).")
        for name, default, meaning in (
            ("--port", 8000, "The port to listen on"),
            ("--workers", min(max(cores // 2, 1), MOST_WORKERS), "Processes"),
            ("--threads", THREADS, "API reads, and console pages, that a process works on at once"),
            ("--backpressure", BACKPRESSURE, "Requests that a process queues before it answers 503"),
        ):
            parser.add_argument(name, type=count, default=default, help=f"{meaning} (%(default)s).")

    def handle(self, *args: Any, **options: Any) -> None:
        refuse_cluster()
        given = {name: options[name] for name in ("host", "port", "workers", "threads", "backpressure")}
        # The supervisor takes this process's place, which frees the 35 MB that checking the settings took.
        os.execv(
            sys.executable,
            [sys.executable, "-P", "-m", "config.serving.supervisor", "web", json.dumps(given)],
        )
