from django.db import transaction

from core import db
from core.db import timeouts
from core.db.read_ahead import read_ahead


def backend(number=0):
    [(pid, limit)] = db.run("SELECT pg_backend_pid(), current_setting('lock_timeout')")
    return number, pid, limit


def test_results_come_in_order_from_other_connections_under_the_callers_limits(db):
    with timeouts.limited(timeouts.CONSOLE):
        numbers, pids, limits = zip(*read_ahead(backend, range(9)), strict=True)
    assert (numbers, set(limits)) == (tuple(range(9)), {"8s"})
    assert backend()[1] not in pids


def test_a_transaction_a_single_item_and_a_second_reader_stay_on_their_own_connection(db):
    def is_own(count):
        return {pid for _, pid, _ in read_ahead(backend, range(count))} == {backend()[1]}

    with transaction.atomic():
        assert is_own(3)
    assert is_own(1)
    unfinished = read_ahead(backend, range(9))
    next(unfinished)
    assert is_own(3)
    unfinished.close()
    assert not is_own(3)
