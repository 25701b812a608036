"""The check on Redis that web, the workers and beat make as they start."""

import redis
from django.core.management.base import CommandError

from core.outbox import wake


def refuse_cluster() -> None:
    """Celery reads several queues in one command, which a cluster refuses. A Redis that is down passes."""
    try:
        is_cluster = wake.client().info("cluster").get("cluster_enabled")
    except redis.RedisError as error:
        # A cluster refuses to select any database but the first.
        is_cluster = "cluster mode" in str(error)
    if is_cluster:
        raise CommandError(
            "REDIS_URL names a Redis in cluster mode, which Celery cannot use. "
            "Name one that has cluster mode turned off."
        )
