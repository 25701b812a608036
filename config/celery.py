"""The Celery app, its beat schedule, and the check on its broker.

Messages are only wake-ups: the work itself is in PostgreSQL.
"""

import logging
import os
from typing import Any

import redis
from celery import Celery, Task, beat, signals
from django.core.management.base import CommandError
from django.db import OperationalError

from core import db
from core.db import timeouts
from core.outbox.wake import CLOCK_TOLERANCE_SECONDS, client

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")

logger = logging.getLogger(__name__)


class BaseTask(Task):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """The timed tasks share two processes, so one that meets a lock leaves its work to its next tick."""
        db.drop_closed_connection()
        try:
            with timeouts.limited(timeouts.UPKEEP):
                return super().__call__(*args, **kwargs)
        except OperationalError as error:
            if not timeouts.is_lock_timeout(error):
                raise
            logger.warning("the task %s met a lock, and will run again", self.name)
            return None


app = Celery("cuadre", task_cls=BaseTask)
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()
# Wake-ups are published from a background thread, which sees only the default app.
app.set_default()

HOUR = 3600


@signals.setup_logging.connect
def _keep_our_logging(**_: Any) -> None:
    """With a receiver here, Celery adds no handler of its own, which would print exceptions' messages."""


def _every(seconds: float, task: str) -> dict[str, Any]:
    # A tick that no worker took in time is dropped, since the next one does the same work.
    return {"task": task, "schedule": seconds, "options": {"expires": max(seconds, CLOCK_TOLERANCE_SECONDS)}}


# Sending a task and starting it take several milliseconds of CPU, so none is sent more often than it must be.
app.conf.beat_schedule = {
    "erase_receipt_bodies": _every(HOUR, "webhooks.tasks.erase_bodies"),
    "delete_delivery_logs": _every(HOUR / 12, "payments.tasks.delete_delivery_logs"),
    "count_days": _every(30, "console.tasks.count_days"),
    "watch": _every(5, "console.tasks.watch"),
    "count_payments": _every(15, "console.tasks.count_payments"),
    "erase_personal_data": _every(30, "console.tasks.erase_personal_data"),
    "queue_summaries": _every(60, "console.tasks.queue_summaries"),
    "seal": _every(2, "ledger.tasks.seal"),
    "review_cases": _every(10, "core.tasks.review_cases"),
    "vacuum_outbox": _every(7, "core.tasks.vacuum_outbox"),
    # Each account is fetched daily. Beat forgets its timers when it restarts, so it asks more often.
    "fetch_activity": _every(HOUR, "reconciliation.tasks.fetch_activity"),
    "review_accounts": _every(HOUR / 4, "reconciliation.tasks.review_accounts"),
}


class _Scheduler(beat.Scheduler):
    """It keeps no file, so there is none to corrupt, share or mount."""

    def adjust(self, n: float, drift: float = 0) -> float:
        # Celery's own wakes 10 ms before each task, and spends them in a busy loop.
        return n


def run_beat() -> None:
    """Send the timed tasks, for ever."""
    beat.Service(app, scheduler_cls=_Scheduler).start()


def refuse_cluster() -> None:
    """Celery reads several queues in one command, which a cluster refuses. A Redis that is down passes."""
    try:
        is_cluster = client().info("cluster").get("cluster_enabled")
    except redis.RedisError as error:
        # A cluster refuses to select any database but the first.
        is_cluster = "cluster mode" in str(error)
    if is_cluster:
        raise CommandError(
            "REDIS_URL names a Redis in cluster mode, which Celery cannot use. "
            "Name one that has cluster mode turned off."
        )
