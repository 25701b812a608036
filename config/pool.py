"""Celery's prefork pool, made to outlive the death of several of its processes."""

from typing import Any

from celery.concurrency import asynpool, prefork


class _Processes(asynpool.AsynPool):
    def _track_child_process(self, proc: Any, hub: Any) -> None:
        # Celery 5.7 leaves None here for a process that it has stopped watching and still has in its pool.
        # The next reconnection to Redis would take that for a descriptor, and end the worker.
        if getattr(proc, "_sentinel_poll", 0) is None:
            del proc._sentinel_poll
        super()._track_child_process(proc, hub)


class Pool(prefork.TaskPool):
    Pool = _Processes
