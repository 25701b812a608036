"""`Prefer: wait`, through the server's queues and its waiting room."""

import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection
from django.db.backends.signals import connection_created
from werkzeug.test import Client

from config.serving.api_server import ApiServer
from config.serving.waiting_room import WaitingRoom
from config.wsgi import application
from payments.services import waiting
from tests.fixtures.api import Api
from tests.fixtures.world import Order

SEATS = 24


class Shop:
    def __init__(self, world, senders):
        self.world, self._senders = world, senders
        self.server = WaitingRoom(ApiServer(application, threads=1, per_caller=50), seats=SEATS)
        self.seen, self.looked = set(), threading.Condition()

    def post(self, path, body=None, *, prefer="wait=20", key=None, api=None):
        headers = {
            "Authorization": f"Bearer {(api or self.world.api).token}",
            "Idempotency-Key": key or str(uuid.uuid4()),
            "Prefer": prefer,
        }
        return Client(self.server).post(path, json=body, headers=headers)

    def start(self, *request, **options):
        """Send it, and return once it has been looked at and still waits."""
        before = len(self.seen)
        sent = self._senders.submit(self.post, *request, **options)
        with self.looked:
            assert self.looked.wait_for(lambda: len(self.seen) > before, 30)
        assert not sent.done()
        return sent

    def finish(self, *request, **options):
        sent = self.start(*request, **options)
        self.world.catch_up()
        return sent.result(10)


@pytest.fixture
def shop(stripe_world, monkeypatch):
    answer_due = waiting.answer_due

    def watched(waits):
        answer_due(waits)
        with shop.looked:
            shop.seen.update(wait for wait in waits if not wait.ended.is_set())
            shop.looked.notify_all()

    monkeypatch.setattr(waiting, "answer_due", watched)
    opened = []

    def note(connection, **_):
        if threading.current_thread() is not threading.main_thread():
            opened.append(connection.connection)

    connection_created.connect(note)
    with ThreadPoolExecutor(SEATS) as senders:
        shop = Shop(stripe_world, senders)
        yield shop
    # The server's threads never end, so they would keep these open.
    connection_created.disconnect(note)
    for each in opened:
        each.close()


def test_each_command_is_answered_with_its_result(shop):
    created = shop.finish("/v1/payments", shop.world.request("pm_card_visa_chargeDeclined"))
    assert (created.status_code, created.json["failure"]["code"]) == (201, "card_declined")
    assert (created.headers["Preference-Applied"], created.headers["Cache-Control"]) == (
        "wait=20",
        "no-store",
    )
    order = Order(shop.world, created.json["id"])

    challenged = shop.finish(f"{order.path}/attempts", {"payment_method": "pm_card_threeDSecure2Required"})
    assert (challenged.json["status"], order.status) == ("pending", "requires_action")
    for action, body in [("attempts", {"payment_method": "pm_card_visa"}), ("capture", {}), ("refunds", {})]:
        answer = shop.finish(f"{order.path}/{action}", body)
        assert (answer.status_code, answer.json["status"]) == (202, "succeeded"), action
    assert order.status == "refunded"


def test_when_the_time_is_up_the_answer_shows_the_present_state_and_a_repeat_can_wait_again(shop):
    request = shop.world.request(capture="automatic")
    first = shop.post("/v1/payments", request, prefer="respond-async, wait=1", key="k")
    assert (first.status_code, first.json["processing"]) == (201, True)

    again = shop.finish("/v1/payments", request, prefer="wait=600", key="k")
    assert (again.json["id"], again.json["status"]) == (first.json["id"], "captured")
    assert (again.headers["Idempotent-Replayed"], again.headers["Preference-Applied"]) == ("true", "wait=20")
    assert shop.post("/v1/payments", request, prefer="wait=soon", key="k").json == first.json
    assert shop.post("/v1/payments", request | {"amount": 0}).status_code == 400


def test_waiting_requests_hold_no_connection_or_worker_and_leave_seats_for_others(shop):
    def connections():
        with connection.cursor() as cursor:
            cursor.execute("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()")
            return cursor.fetchone()[0]

    world, before = shop.world, connections()
    sent = [shop.start("/v1/payments", world.request()) for _ in range(SEATS // 2)]
    # Two threads store new payments, and one watches them.
    assert connections() <= before + 3

    unseated = shop.post("/v1/payments", world.request())
    assert (unseated.status_code, "Preference-Applied" in unseated.headers) == (201, False)
    sent.append(shop.start("/v1/payments", world.request(), api=Api(world.merchant)))
    assert not any(each.done() for each in sent)
    world.catch_up()
    assert {each.result(10).json["status"] for each in sent} == {"authorized"}
