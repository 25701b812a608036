"""Column types that every app shares."""

from typing import TYPE_CHECKING, Any

from django.db import models

if TYPE_CHECKING:
    _CharField = models.CharField[str, str]
else:
    _CharField = models.CharField


class KeyField(_CharField):
    """An id, a reference or a code: text that is compared byte by byte, which is exact and fast."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs.setdefault("db_collation", "C")
        super().__init__(*args, **kwargs)

    def db_type(self, connection: Any) -> str:
        # For a column that it knows as varchar or text, Django adds a second index for LIKE,
        # which this collation does not need.
        return "character varying"


def unchecked(**options: Any) -> dict[str, Any]:
    """Options of a foreign key on a busy table, to a table whose rows PostgreSQL refuses to delete.

    A checked key would share-lock the same merchant row for every payment.
    """
    return {"on_delete": models.DO_NOTHING, "db_constraint": False, "db_index": False, **options}
