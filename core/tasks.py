import multiprocessing
from typing import Any

from celery import bootsteps, shared_task
from celery.signals import task_failure, worker_shutting_down
from django.conf import settings
from django.db import connection

from core.cases import review
from core.outbox import lanes, wake
from core.outbox.drain import Drain
from core.outbox.standby import Slot, Standby
from core.ttl_cache import cached

# Celery's warm shutdown waits for running tasks and does not tell them. This byte is shared with the pool.
_stopping = multiprocessing.RawValue("b", 0)
# The lanes that this worker drains in some other way than on the calling thread.
DRAINS: dict[str, type[Drain]] = {}


@worker_shutting_down.connect
def _stop_draining(**_: Any) -> None:
    _stopping.value = 1


def stand_by(lane: str, slot: int) -> Standby:
    standby = Standby(lane, slot, lambda: bool(_stopping.value), DRAINS.get(lane, Drain))
    standby.start()
    return standby


class StopDrains(bootsteps.StartStopStep):
    """A worker that fails sends no such signal. It would wait on a busy lane for ever, and serve no other."""

    def close(self, parent: Any) -> None:
        _stop_draining()


@task_failure.connect
def _drop_connection(**_: Any) -> None:
    # Connections are kept between tasks, so one that broke would fail every later task.
    connection.close()


@cached
def _enlist(lane: str, slot: int) -> None:
    wake.publish(lane, slot)


@shared_task
def drain(*, lane: str, slot: int = 0) -> None:
    worker, held = DRAINS.get(lane, Drain)(lane), Slot(lane, slot)
    if not held.take():
        return

    def keep_going() -> bool:
        if worker.saturated and slot + 1 < settings.DRAINS_PER_LANE:
            _enlist(lane, slot + 1)
        return not _stopping.value and held.keep()

    with wake.staying_awake(lane, slot):
        try:
            worker.run(keep_going)
        finally:
            held.release()
    # A job that was committed after the last claim found the lane awake, and published nothing.
    if lanes.needs_a_drain(lane):
        wake.publish(lane)


@shared_task
def review_cases() -> None:
    # It shares a worker with the sealer, so a long queue is reviewed over several ticks.
    review.review_open_cases(seconds=1)


@shared_task
def vacuum_outbox() -> None:
    """Claims step over dead rows, and at the peak autovacuum's minute leaves 100,000 of them."""
    with connection.cursor() as cursor:
        cursor.execute("VACUUM (SKIP_LOCKED, TRUNCATE false, INDEX_CLEANUP on) core_job")
