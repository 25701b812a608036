import os
import sys
from argparse import ArgumentParser
from functools import partial
from typing import Any

from billiard.process import current_process
from celery import signals
from celery.concurrency import asynpool, prefork
from django.conf import settings
from django.core.management.base import BaseCommand

from config.celery import app, refuse_cluster, run_beat
from config.management.commands.drain import ChildDrain
from console.common.task_leases import UPKEEP
from console.monitoring import database
from core.background import Chore
from core.gc_tuning import tune_gc
from core.models import Lane
from core.monitoring import logs, metrics
from core.outbox.standby import Standby
from core.scheduling import schedule_as_batch
from core.tasks import DRAINS, StopDrains, stand_by

# Two, so that one slow chore does not hold up the sealer.
UPKEEP_SLOTS = 2
# Where they share cores, a request goes before a job: somebody is waiting for it.
NICENESS = 10


_standbys: list[Standby] = []
# It returns only on an error, and then starts again.
_beat = Chore(run_beat, seconds=1)


class _Processes(asynpool.AsynPool):
    def _track_child_process(self, proc: Any, hub: Any) -> None:
        # Celery 5.7 leaves None here for a process that it has stopped watching and still has in its pool.
        # The next reconnection to Redis would take that for a descriptor, and end the worker.
        if getattr(proc, "_sentinel_poll", 0) is None:
            del proc._sentinel_poll
        super()._track_child_process(proc, hub)


class Pool(prefork.TaskPool):
    Pool = _Processes


def _start_threads(slots: list[tuple[str, int]], *, is_first: bool, with_beat: bool) -> None:
    _standbys.extend(stand_by(*slot) for slot in slots)
    if is_first:
        database.watch_from_this_process()
        if with_beat:
            _beat.start()


def _start_share_of_threads(slots: list[tuple[str, int]], with_beat: bool, **_: Any) -> None:
    """In each of the pool's processes. One that replaces a dead one gets its index."""
    index = current_process().index
    _start_threads(slots[index : index + 1], is_first=index == 0, with_beat=with_beat)


@signals.worker_process_shutdown.connect
def _finish_threads(**_: Any) -> None:
    # The pool's processes end without running exit handlers.
    for standby in _standbys:
        standby.finish()
    metrics.flusher.run()
    logs.writer.run()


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
        parser.add_argument(
            "--beat", action="store_true", help="Also send the timed tasks, in place of a `cuadre beat`."
        )
        parser.add_argument(
            "--single-process",
            action="store_true",
            help="Run the lanes on threads, in far less memory and on one core. An import still gets a process.",
        )

    def handle(self, *args: Any, **options: Any) -> None:
        refuse_cluster()
        queues = sorted(set(options["lane"] or [*Lane.values, UPKEEP]))
        # A drain keeps its process or thread for as long as its lane has work, so each needs one of its own.
        slots = [(lane, n) for lane in queues if lane != UPKEEP for n in range(settings.DRAINS_PER_LANE)]
        is_single = options["single_process"]
        # The checks import every view, which a worker never runs.
        os.environ["CELERY_SKIP_CHECKS"] = "1"
        app.steps["worker"].add(StopDrains)
        worker = app.Worker(
            queues=queues,
            pool_cls="threads" if is_single else Pool,
            concurrency=len(slots) + (UPKEEP_SLOTS if UPKEEP in queues else 0),
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
            loglevel="WARNING",
            quiet=True,
        )
        tune_gc()
        os.nice(NICENESS)
        schedule_as_batch()
        if is_single:
            # An import computes for minutes on end, which would slow every other thread, and may need much memory.
            DRAINS[Lane.IMPORTS] = ChildDrain
            _start_threads(slots, is_first=True, with_beat=options["beat"])
        else:
            signals.worker_process_init.connect(
                partial(_start_share_of_threads, slots, options["beat"]), weak=False
            )
        try:
            worker.start()
        finally:
            _finish_threads()
        sys.exit(worker.exitcode)
