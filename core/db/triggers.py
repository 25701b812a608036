"""Triggers that several tables share."""

from typing import Any

import pgtrigger

_REFUSE = "RAISE EXCEPTION '% refuses this %', TG_TABLE_NAME, TG_OP USING ERRCODE = 'integrity_constraint_violation';"


def _refuse(name: str, operation: Any, when: Any = pgtrigger.Before, **options: Any) -> pgtrigger.Trigger:
    # pgtrigger skips a trigger whose name a session puts in `pgtrigger.ignore`. Hiding the name rules that out.
    unnamed = [("TG_NAME", "name")]
    return pgtrigger.Trigger(
        name=name, when=when, operation=operation, func=_REFUSE, declare=unnamed, **options
    )


def append_only() -> pgtrigger.Trigger:
    return _refuse(
        "append_only", pgtrigger.Update | pgtrigger.Delete | pgtrigger.Truncate, level=pgtrigger.Statement
    )


def never_deleted() -> pgtrigger.Trigger:
    return _refuse("never_deleted", pgtrigger.Delete | pgtrigger.Truncate, level=pgtrigger.Statement)


def deleted_only_into(archive: str, key: str) -> list[pgtrigger.Trigger]:
    """A row can be deleted only once the table `archive` has one whose id is this row's `key`."""
    # EXECUTE plans it each time. A plan that was cached while the archive was empty would scan all of it for each row.
    unkept = f"SELECT EXISTS (SELECT FROM gone WHERE NOT EXISTS (SELECT FROM {archive} WHERE id = gone.{key} OFFSET 0))"
    archived = pgtrigger.Trigger(
        name="deleted_only_into_archive",
        when=pgtrigger.After,
        operation=pgtrigger.Delete,
        level=pgtrigger.Statement,
        referencing=pgtrigger.Referencing(old="gone"),
        declare=[("TG_NAME", "name"), ("is_lost", "boolean")],
        func=f"EXECUTE '{unkept}' INTO is_lost; IF is_lost THEN {_REFUSE} END IF; RETURN NULL;",
    )
    return [archived, _refuse("never_truncated", pgtrigger.Truncate, level=pgtrigger.Statement)]


def fixed(*columns: str, when: Any = pgtrigger.Before) -> pgtrigger.Trigger:
    """These columns keep the value that they were inserted with.

    A BEFORE trigger makes every update lock its row first, and log that. So a busy table is checked AFTER.
    """
    old, new = (", ".join(f'{row}."{column}"' for column in columns) for row in ("OLD", "NEW"))
    changed = pgtrigger.Condition(f"ROW({old}) IS DISTINCT FROM ROW({new})")
    return _refuse("fixed_columns", pgtrigger.UpdateOf(*columns), when, condition=changed)
