"""What requests are built from. Nothing is coerced: 72.0, "72" and true are not amounts."""

from collections.abc import Mapping
from functools import cache, cached_property
from typing import Any

from rest_framework import serializers
from rest_framework.fields import empty
from rest_framework.serializers import ValidationError

from core import money
from payments.api.screening import invalid

MAX_ERRORS = 50


class Amount(serializers.IntegerField):
    def __init__(self, help_text: str, min_value: int = 1, **options: Any) -> None:
        super().__init__(min_value=min_value, max_value=money.MAX_AMOUNT, help_text=help_text, **options)

    def to_internal_value(self, data: Any) -> int:
        if type(data) is not int:
            raise ValidationError("Give a whole number of minor units, such as 7200 for 72.00 EUR.")
        return data


class Text(serializers.CharField):
    def __init__(self, max_length: int, **options: Any) -> None:
        super().__init__(max_length=max_length, **options)

    def to_internal_value(self, data: Any) -> str:
        if not isinstance(data, str):
            raise ValidationError("Give a string.")
        return data

    def run_validators(self, value: str) -> None:
        # Screening has already refused what DRF's other validators look for.
        if len(value) > (self.max_length or 0):
            self.fail("max_length", max_length=self.max_length)


class Boolean(serializers.BooleanField):
    def to_internal_value(self, data: Any) -> bool:
        if not isinstance(data, bool):
            raise ValidationError("Give true or false.")
        return data


class Flag(Boolean):
    def to_internal_value(self, data: Any) -> Any:
        # False is the same request as leaving it out, and `Input.check` drops what is null.
        return super().to_internal_value(data) or None


class Input(serializers.Serializer):
    # Each field checks its own value. DRF's `validate` and `validate_<field>` methods are not called.

    @cached_property
    def _checks(self) -> dict[str, tuple[serializers.Field, bool]]:
        """Each field, and whether it has anything to do when it is not given."""
        return {
            name: (field, field.required or field.default is not empty) for name, field in self.fields.items()
        }

    def run_validation(self, data: Any = empty) -> Any:
        is_empty, data = self.validate_empty_values(data)
        return data if is_empty else self.to_internal_value(data)

    def to_internal_value(self, data: Any) -> dict[str, Any]:
        """DRF's own spends most of its time on the optional fields that were not given."""
        checks, values = self._checks, {}
        errors: dict[str, Any] = {
            name[:100]: ["There is no such field."] for name in data if name not in checks
        }
        for name, (field, always) in checks.items():
            if always or name in data:
                try:
                    values[name] = field.run_validation(data.get(name, empty))
                except ValidationError as error:
                    errors[name] = error.detail
        if errors:
            raise ValidationError(errors)
        return values

    @classmethod
    def check(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """The valid values, without those that are null. Raises a Problem that names the wrong fields."""
        try:
            # Building a serializer costs more than all the rest of a request, and validating changes nothing in it.
            values = _instance(cls).to_internal_value(given)
        except ValidationError as error:
            raise invalid(dict(list(_flatten(error.detail).items())[:MAX_ERRORS])) from None
        return {name: value for name, value in values.items() if value is not None}


@cache
def _instance(kind: type[Input]) -> Input:
    return kind()


def _flatten(detail: Any, name: str = "") -> dict[str, str]:
    if not isinstance(detail, dict):
        return {name: " ".join(detail)}
    nested = (_flatten(inner, f"{name}.{key}" if name else key) for key, inner in detail.items())
    return {path: message for part in nested for path, message in part.items()}


OPTIONAL: dict[str, Any] = {"required": False, "allow_null": True}
