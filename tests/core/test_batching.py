"""Requests that share a statement get the answers that they would have got alone."""

from collections import Counter
from datetime import datetime
from functools import partial

import pytest
from django.db import OperationalError, connection, connections, transaction
from django.db.models import Model

from config.serving import api_server
from config.serving.api_server import RequestQueue
from core import db
from core.db.batching import Batcher, shared
from payments.models import Operation, Payment
from tests.fixtures.api import Api, refusal
from tests.fixtures.locks import locked
from webhooks import inbox
from webhooks.models import Receipt


@pytest.fixture
def world(stripe_world):
    return stripe_world


def together(*works):
    answers = [None] * len(works)

    def keep(place, work):
        answers[place] = work()

    Batcher().run(partial(keep, *each) for each in enumerate(works))
    return answers


def commits_in(table):
    return db.run(f"SELECT count(DISTINCT xmin::text) FROM {table}")[0][0]


def creating(world, body=None, key=None):
    return partial(world.api.post, "/v1/payments", body or world.request(), key=key)


def test_creates_share_one_commit_and_each_gets_its_own_payment(world):
    bodies = [world.request(amount=100 + n) for n in range(20)]
    answers = together(*(creating(world, body) for body in bodies))

    assert [(each.json["order"], each.json["amount"]) for each in answers] == [
        (body["order"], body["amount"]) for body in bodies
    ]
    assert commits_in("payments_payment") == commits_in("core_job") == 1
    world.catch_up()
    assert world.at_provider()[0] == 20


def test_repeats_and_refusals_in_a_batch_touch_no_other_request(world):
    earlier, twice = world.request(), world.request()
    first = creating(world, earlier, "earlier")()
    answers = together(
        creating(world),
        creating(world, earlier, "earlier"),
        creating(world, twice, "twice"),
        creating(world, twice, "twice"),
        creating(world, twice, "another key"),
        creating(world, key="earlier"),
        creating(world, world.request(amount=-1)),
        creating(world),
    )

    assert [each.status_code for each in answers] == [201, 201, 201, 201, 409, 409, 400, 201]
    assert answers[1].json == first.json and answers[2].json == answers[3].json
    assert ["Idempotent-Replayed" in each.headers for each in answers[:4]] == [False, True, False, True]
    assert [refusal(each)[1] for each in answers[4:6]] == ["order_has_payment", "idempotency_conflict"]
    assert Payment.objects.count() == Operation.objects.count() == 4


def test_nobody_is_acknowledged_when_the_shared_commit_is_lost(world):
    world.create()
    [(backend,)] = db.run("SELECT pg_backend_pid()")

    def cut():
        with connection.copy().cursor() as other:
            other.execute("SELECT pg_terminate_backend(%s, 5000)", [backend])
            other.db.close()

    *answers, _ = together(creating(world), creating(world), creating(world), cut)
    assert [refusal(each) for each in answers] == [(503, "unavailable")] * 3
    assert Payment.objects.count() == 1


def test_commands_share_one_commit_and_each_is_its_own_callers(world):
    orders, apis = [world.paid() for _ in range(4)], [Api(world.merchant) for _ in range(4)]
    answers = together(
        *(
            partial(api.post, f"{order.path}/refunds", {"amount": 100 + n})
            for n, (order, api) in enumerate(zip(orders, apis, strict=True))
        )
    )
    assert [(each.json["payment"], each.json["amount"]) for each in answers] == [
        (order.id, 100 + n) for n, order in enumerate(orders)
    ]
    assert commits_in("payments_operation WHERE kind = 'refund'") == 1
    assert [Operation.objects.get(id=each.json["id"]).actor for each in answers] == [
        api.key.id for api in apis
    ]


def test_rival_repeated_and_foreign_commands_in_a_batch_end_as_they_would_alone(world, make_world):
    other = make_world("stripe", name="Other")
    raced, repeated, foreign, first, second = (world.paid() for _ in range(5))
    answers = together(
        partial(raced.ask, "refunds", amount=4000),
        partial(raced.ask, "refunds", amount=4000),
        partial(repeated.ask, "refunds", amount=10, key="again"),
        partial(repeated.ask, "refunds", amount=10, key="again"),
        partial(other.api.post, f"{foreign.path}/refunds"),
        partial(foreign.ask, "capture"),
        partial(first.ask, "refunds", amount=20, key="one key"),
        partial(second.ask, "refunds", amount=20, key="one key"),
    )
    assert [each.status_code for each in answers] == [202, 409, 202, 202, 404, 409, 202, 409]
    assert answers[2].json == answers[3].json and refusal(answers[7])[1] == "idempotency_conflict"
    world.catch_up()
    assert [each["refunded_amount"] for each in (raced, repeated, foreign, first, second)] == [
        4000,
        10,
        0,
        20,
        0,
    ]
    assert world.at_provider()[2] == 4030


def test_refusals_and_double_clicks_leave_the_rest_of_a_batch_in_one_commit(world):
    orders = [world.paid() for _ in range(6)]
    refunds = [
        partial(order.ask, "refunds", amount=10**7 if n in (1, 4) else 10, key=f"refund-{n}")
        for n, order in enumerate(orders)
    ]
    answers = together(refunds[0], *refunds)
    assert [each.status_code for each in answers] == [202, 202, 409, 202, 202, 409, 202]
    assert ["Idempotent-Replayed" in each.headers for each in answers[:2]] == [False, True]
    assert commits_in("payments_operation WHERE kind = 'refund'") == 1


def test_repeats_are_told_apart_on_a_thread_that_has_no_connection_yet(world):
    order = world.paid()
    refund = partial(order.ask, "refunds", amount=10, key="again")
    *answers, _ = together(refund, refund, connection.close)
    assert [each.status_code for each in answers] == [202, 202]
    assert len(order.operations("refund")) == 1


def test_commands_are_stored_once_when_the_answer_to_their_commit_is_lost(world, monkeypatch):
    orders, link = [world.paid() for _ in range(3)], connections["default"]

    def commit_unheard():
        monkeypatch.undo()
        link.commit()
        link.connection.close()
        raise OperationalError

    monkeypatch.setattr(link, "commit", commit_unheard)
    answers = together(*(partial(order.ask, "refunds", amount=10) for order in orders))
    assert [[each.json["id"]] for each in answers] == [
        list(Operation.objects.filter(payment=order.id, kind="refund").values_list("id", flat=True))
        for order in orders
    ]


def test_a_lost_database_is_not_tried_again_for_each_half(db):
    tries = []

    @shared
    def step(items):
        tries.append(items)
        connection.close()
        raise OperationalError

    together(*[partial(pytest.raises, OperationalError, step, 0)] * 4)
    assert len(tries) == 1


def test_a_payment_that_stays_locked_holds_up_only_its_own_command(world):
    orders = [world.paid() for _ in range(3)]
    refunds = [partial(order.ask, "refunds", amount=10, key=order.id) for order in orders]
    with locked(orders[1].id):
        answers = together(*refunds)

    assert [each.status_code for each in answers] == [202, 503, 202]
    assert refunds[1]().status_code == 202
    assert db.run("SHOW lock_timeout") == [("10min",)]


def test_a_connection_that_can_no_longer_write_is_replaced(world):
    order = world.paid()
    world.create(capture="automatic")
    world.work("calls")
    webhook = partial(world.post_webhook, world.webhooks()[-1])
    for request in (creating(world), partial(order.ask, "refunds", amount=1), webhook):
        db.run("SET default_transaction_read_only = on")
        assert together(request)[0].status_code >= 500
        assert together(request)[0].status_code < 300


def test_a_503_that_is_not_the_databases_keeps_the_shared_connection(world, settings):
    world.create()
    before, settings.HOLD = db.run("SELECT pg_backend_pid()"), True
    connection.errors_occurred = False
    assert refusal(creating(world)()) == (503, "recovering")
    assert db.run("SELECT pg_backend_pid()") == before


def test_webhooks_share_one_commit_and_copies_are_stored_once(world, monkeypatch):
    counted = Counter()
    monkeypatch.setattr(inbox, "_count", lambda _, outcome, count: counted.update({outcome: count}))
    for _ in range(3):
        world.create(capture="automatic")
    world.work("calls")
    deliveries = world.webhooks()
    answers = together(*(partial(world.post_webhook, each) for each in deliveries * 2))

    assert {each.status_code for each in answers} == {200}
    assert counted == {"stored": len(deliveries), "duplicate": len(deliveries)}
    assert (Receipt.objects.count(), commits_in("webhooks_receipt")) == (len(deliveries), 1)
    assert db.run("SELECT count(*) FROM core_job WHERE lane = 'receipts'") == [(len(deliveries),)]


def test_status_reads_that_share_a_query_see_only_their_own(world, make_world):
    other, paid, fresh = make_world("stripe", name="Other"), world.paid(), world.create()
    answers = together(
        partial(world.api.get, f"{paid.path}/status"),
        partial(other.api.get, f"{paid.path}/status"),
        partial(world.api.get, "/v1/payments/pay_0/status"),
        partial(world.api.get, f"{fresh.path}/status"),
    )
    assert [each.json["status"] for each in answers] == ["captured", 404, 404, "created"]


@pytest.mark.parametrize("model", [Payment, Operation])
def test_a_busy_model_has_djangos_defaults_and_shares_none(model):
    quick, other, general = model(), model(), object.__new__(model)
    Model.__init__(general)
    for name, value in vars(general).items():
        if name != "_state" and not isinstance(value, datetime):
            assert vars(quick)[name] == value
        if isinstance(value, dict | list):
            assert vars(quick)[name] is not vars(other)[name]


def test_a_step_in_a_transaction_is_not_shared(db):
    batches = []
    step = shared(lambda items: batches.append(list(items)) or items)
    assert together(partial(step, 1), transaction.atomic(partial(step, 2)), partial(step, 3)) == [1, 2, 3]
    assert batches == [[2], [1, 3]]


def test_callers_take_turns_and_a_flood_is_refused_alone():
    waiting = RequestQueue(per_caller=100, batch=4)
    assert [waiting.join("flood", n) for n in range(102)] == [True] * 100 + [False] * 2
    assert waiting.join("shop", "a") and waiting.join("shop", "b")
    assert [waiting.take(), waiting.take()] == [[0, "a", 1, "b"], [2, 3, 4, 5]]


class Clock:
    def __init__(self):
        self.now, self.slept, self.meanwhile = 1000.0, 0.0, lambda: None

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now, self.slept = self.now + seconds, self.slept + seconds
        self.meanwhile()


def test_a_line_gathers_steady_traffic_but_not_a_lone_or_patient_caller(monkeypatch):
    monkeypatch.setattr(api_server, "time", clock := Clock())
    waiting = RequestQueue(per_caller=100, batch=10)

    def ask():
        waiting.join("shop", None)
        return len(waiting.take())

    assert (ask(), clock.slept) == (1, 0)
    clock.meanwhile = partial(waiting.join, "shop", None)
    assert [ask() for _ in range(5)] == [3] * 5
    clock.meanwhile, clock.slept = lambda: None, 0
    assert [ask() for _ in range(50)] == [1] * 50
    assert clock.slept == pytest.approx(api_server.FUTILE_TRIES * api_server.GATHER_SECONDS)
