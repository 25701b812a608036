"""A read runs on the second connection only where that gives the same answer."""

import pytest
from django.db import transaction

from core import db as sql
from core.db import timeouts
from core.db.second_connection import meanwhile, second_connection
from core.models import Merchant


def backend():
    return sql.run("SELECT pg_backend_pid()")[0][0]


def test_reads_share_one_second_connection_which_has_the_callers_limits_and_is_closed_afterwards(db):
    with second_connection(), timeouts.limited(timeouts.IMPORT), transaction.atomic():
        assert meanwhile(backend)() == meanwhile(backend)() != backend()
        assert meanwhile(lambda: sql.run("SHOW lock_timeout"))() == [("2s",)]
        link = meanwhile(lambda: transaction.get_connection().connection)()
    assert link.closed and meanwhile(backend)() == backend()


def test_a_read_sees_what_its_transaction_has_written(db):
    with second_connection(), transaction.atomic():
        Merchant.objects.create(id="mer_new", name="New", mode="test")
        assert meanwhile(Merchant.objects.count)() == 1


def test_behind_a_pool_no_transaction_waits_for_a_second_connection(db, settings):
    settings.TRANSACTION_POOLING = True
    with second_connection(), transaction.atomic():
        assert meanwhile(backend)() == backend()


def test_a_read_that_fails_raises_where_its_result_is_used(db):
    with second_connection():
        result = meanwhile(Merchant.objects.get)
        with pytest.raises(Merchant.DoesNotExist):
            result()
