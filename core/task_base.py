"""The base class of every Celery task."""

import logging
from typing import Any

import celery
from django.db import OperationalError

from core import db
from core.db import timeouts

logger = logging.getLogger(__name__)


class Task(celery.Task):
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
