"""Counts the writes that the ledger refused. It listens to the log, since a journal that does not balance
fails at the commit, far from the code that posted it."""

import logging

import psycopg

from core.monitoring import logs, metrics


class RejectionCounter(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if any(map(_is_the_ledgers, logs.causes(record))):
            metrics.REJECTED_JOURNALS.add()


def _is_the_ledgers(error: BaseException) -> bool:
    if not isinstance(error, psycopg.IntegrityError):
        return False
    return (error.diag.table_name or "").startswith("ledger_") or "function ledger_" in (
        error.diag.context or ""
    )
