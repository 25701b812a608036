"""Column types that every app shares."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from django.db import models
from django_fsm import FSMField

T = TypeVar("T")

if TYPE_CHECKING:
    _CharField = models.CharField[str, str]
    _JSONField = models.JSONField[T, T]
else:
    _CharField = models.CharField

    class _JSONField(models.JSONField, Generic[T]):
        pass


class KeyField(_CharField):
    """An id, a reference or a code: text that is compared byte by byte, which is exact and fast."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs.setdefault("db_collation", "C")
        super().__init__(*args, **kwargs)

    def db_type(self, connection: Any) -> str:
        # For a column that it knows as varchar or text, Django adds a second index for LIKE,
        # which this collation does not need.
        return "character varying"


class StatusField(FSMField):
    """The state of a model whose rules read it often. django-fsm makes a new descriptor for each read."""

    def get_state(self, instance: Any) -> Any:
        return vars(instance).get(self.attname) or super().get_state(instance)

    def deconstruct(self) -> Any:
        name, _, args, options = super().deconstruct()
        return name, "django_fsm.FSMField", args, options


def text(help_text: str = "", **options: Any) -> KeyField:
    """A KeyField that is empty until it is set."""
    return KeyField(blank=True, default="", db_default="", help_text=help_text, **options)


def flag(help_text: str) -> "models.BooleanField[bool, bool]":
    """A BooleanField that is false until it is set."""
    return models.BooleanField(default=False, db_default=False, help_text=help_text)


class TypedJSONField(_JSONField[T]):
    """JSON in the database, and a typed value in Python that is replaced and never changed in place.

    A `sparse` field stores an empty value as NULL, which takes no room, and reads NULL as its default.
    """

    def __init__(
        self,
        *,
        parse: Callable[[Any], Any] = lambda stored: stored,
        dump: Callable[[Any], Any] = lambda value: value,
        sparse: bool = False,
        **options: Any,
    ) -> None:
        self.parse, self.dump = parse, dump
        options.setdefault("null", sparse)
        super().__init__(**options)

    def deconstruct(self) -> Any:
        name, _, args, options = super().deconstruct()
        return name, "django.db.models.JSONField", args, options

    def from_db_value(self, value: Any, expression: Any, connection: Any) -> Any:
        stored = super().from_db_value(value, expression, connection)
        return self.get_default() if stored is None else self.parse(stored)

    def pre_save(self, model_instance: models.Model, add: bool) -> Any:
        return self.to_stored(getattr(model_instance, self.attname))

    def to_stored(self, value: Any) -> Any:
        return self.dump(value) if value or not self.null else None


def unchecked(**options: Any) -> dict[str, Any]:
    """Options of a foreign key on a busy table, to a table whose rows PostgreSQL refuses to delete.

    A checked key would share-lock the same merchant row for every payment.
    """
    return {"on_delete": models.DO_NOTHING, "db_constraint": False, "db_index": False, **options}
