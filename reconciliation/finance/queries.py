from typing import Any

from django.db import transaction

from core import db


@transaction.atomic
def planned(sql: str, *params: Any) -> list[Any]:
    """Like db.run, where the best index depends on the values. A prepared statement soon stops looking at them."""
    db.run("SET LOCAL plan_cache_mode = force_custom_plan")
    return db.run(sql, *params)
