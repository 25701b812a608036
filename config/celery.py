"""The Celery app and the beat schedule. Messages are only wake-ups: the work itself is in PostgreSQL."""

import os
from typing import Any

from celery import Celery, signals

from core.outbox.wake import CLOCK_TOLERANCE_SECONDS

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")

app = Celery("cuadre", task_cls="core.task_base:Task")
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


app.conf.beat_schedule = {
    "sweep": _every(1, "core.tasks.sweep"),
    "erase_receipt_bodies": _every(HOUR, "webhooks.tasks.erase_bodies"),
    "count_days": _every(30, "console.tasks.count_days"),
    "watch": _every(5, "console.tasks.watch"),
    "count_payments": _every(5, "console.tasks.count_payments"),
    "erase_personal_data": _every(30, "console.tasks.erase_personal_data"),
    "seal": _every(2, "ledger.tasks.seal"),
    "review_cases": _every(10, "core.tasks.review_cases"),
    "vacuum_outbox": _every(20, "core.tasks.vacuum_outbox"),
    # Each account is fetched daily. Beat forgets its timers when it restarts, so it asks more often.
    "fetch_activity": _every(HOUR, "reconciliation.tasks.fetch_activity"),
    "review_accounts": _every(HOUR / 4, "reconciliation.tasks.review_accounts"),
}
