"""Deliveries, the feed and customer mail."""

import email.policy
import socket
import threading

import pytest
from aiosmtpd.controller import Controller
from django.core.exceptions import ValidationError
from django.db import connection, transaction
from django.utils import timezone

from core.merchants.profile import save_merchant
from core.models import Case, Lane
from core.outbox import queue
from core.outbox.handlers import HANDLERS
from payments.events import effects, endpoints
from payments.models import Effect, Endpoint


@pytest.fixture
def world(stripe_world):
    return stripe_world


def test_a_shop_that_is_down_past_the_last_retry_can_get_the_same_event_later(world):
    """B18."""
    world.shop.status = 500
    order = world.create(capture="automatic")
    world.catch_up()
    world.wait(hours=27, steps=len(effects.RETRY_WAITS) + 1)

    effect = Effect.objects.get()
    assert (effect.status, len(effect.attempts)) == ("failed", len(effects.RETRY_WAITS) + 1)
    assert (order.status, order.shipments, world.cases()) == ("captured", 0, ["failed_effect"])
    [in_feed] = world.api.read("/v1/events")["data"]

    world.shop.status = 204
    assert effects.send_again(effect.id) and not effects.send_again(effect.id)
    world.work()
    assert world.shop.received == [in_feed]


def test_a_redirect_is_not_followed_and_counts_as_a_failure(world):
    world.shop.status = 307
    world.create(capture="automatic")
    world.work()
    assert [(each.status, each.attempts[0]["result"]) for each in Effect.objects.all()] == [
        ("pending", "HTTP 307")
    ]


def test_an_endpoint_gets_only_its_types_and_both_signatures_while_rotating(world):
    world.endpoint.event_types = ["payment.captured"]
    endpoints.save_endpoint(world.endpoint, actor="test")
    new_secret = endpoints.rotate_secret(world.endpoint.id, actor="test")
    assert world.paid().told() == ["payment.captured"]

    world.shop.secret = new_secret
    assert world.paid().told() == ["payment.captured"]


def test_a_private_address_is_refused_when_it_is_saved_and_when_it_is_dialled(world, settings):
    settings.PRIVATE_ENDPOINT_NETWORKS = []
    for host in ("127.0.0.1", "localhost", "[::1]", "[::ffff:127.0.0.1]"):
        with pytest.raises(ValidationError, match="private address"):
            endpoints.save_endpoint(
                Endpoint(merchant=world.merchant, url=f"https://{host}/events"), actor="test"
            )

    order = world.create(capture="automatic")
    world.work()
    assert order.told() == []
    assert "private address" in Effect.objects.get().attempts[0]["result"]


def test_the_feed_does_not_skip_an_event_that_commits_late(world):
    slow, quick = world.create(), world.create()
    written, may_commit = threading.Event(), threading.Event()

    def cancel_slowly():
        with transaction.atomic():
            slow.cancel()
            written.set()
            may_commit.wait(10)
        connection.close()

    thread = threading.Thread(target=cancel_slowly)
    thread.start()
    written.wait(10)
    quick.cancel()
    first = world.api.read("/v1/events")
    may_commit.set()
    thread.join()
    second = world.api.read("/v1/events", cursor=first["next"])
    end = world.api.read("/v1/events", cursor=second["next"])

    assert [[each["payment"]["id"] for each in page["data"]] for page in (first, second, end)] == [
        [quick.id],
        [slow.id],
        [],
    ]
    assert end["next"] == second["next"]


class Mailbox:
    def __init__(self):
        self.messages, self.answers = [], []

    async def handle_DATA(self, server, session, envelope):
        answer = self.answers.pop(0) if self.answers else "250 OK"
        if answer in ("250 OK", "hang up"):
            self.messages.append(envelope)
        if answer == "hang up":
            server.transport.abort()
        return answer


@pytest.fixture
def mailbox(world, settings):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings.EMAIL_BACKEND = "django.core.mail.backends.smtp.EmailBackend"
    settings.EMAIL_HOST, settings.EMAIL_PORT = "127.0.0.1", port
    world.merchant.sends_mail = True
    save_merchant(world.merchant, actor="test")
    server = Controller(Mailbox(), hostname="127.0.0.1", port=port)
    server.start()
    yield server.handler
    server.stop()


def test_no_mail_is_sent_unless_the_merchant_switches_it_on(world):
    world.paid(customer_email="buyer@example.com")
    assert not Effect.objects.filter(target="mail").exists()


def test_the_customer_gets_one_receipt_and_one_webhook_per_refund(world, mailbox):
    order = world.paid(customer_email="buyer@example.com", order="A&B\nBcc: x@example.com")
    order.refund(amount=1250)
    world.catch_up()

    receipt, notice = mailbox.messages
    assert receipt.rcpt_tos == notice.rcpt_tos == ["buyer@example.com"]
    assert b"72.00 EUR for order A&B" in receipt.content and b"refunded 12.50 EUR" in notice.content


def test_a_shops_text_cannot_start_a_line_in_a_mail(world, mailbox):
    world.merchant.name = "La\n\nTienda\x1b"
    save_merchant(world.merchant, actor="test")
    order = world.paid(customer_email="buyer@example.com", order="A-1\r\nPay here\u2028or\x85here\u202e\x08!")
    order.refund()
    world.catch_up()

    assert len(mailbox.messages) == 2
    for sent in mailbox.messages:
        message = email.message_from_bytes(sent.content, policy=email.policy.default)
        assert message["Subject"].endswith(" from La Tienda")
        assert message["From"].addresses[0].display_name == "La Tienda"
        assert "for order A-1 Pay here or here !" in message.get_content()
        assert message.get_content().rstrip().endswith("\nLa Tienda")


@pytest.mark.parametrize(
    ("answer", "messages", "cases"),
    [("451 Later", 1, []), ("550 Never", 0, ["failed_effect"]), ("hang up", 1, ["uncertain_effect"])],
)
def test_mail_is_repeated_only_when_it_certainly_did_not_leave(world, mailbox, answer, messages, cases):
    mailbox.answers = [answer]
    order = world.paid(customer_email="buyer@example.com")
    world.wait(minutes=1, steps=3)
    assert (len(mailbox.messages), world.cases(), order.shipments) == (messages, cases, 1)


def test_a_mail_whose_worker_died_waits_for_an_operator(world, mailbox):
    world.create(capture="automatic", customer_email="buyer@example.com")
    world.work(Lane.CALLS)
    with transaction.atomic():
        HANDLERS["mail"].start(queue.claim(Lane.EFFECTS, {"mail": 1}, timezone.now()))
    world.wait(minutes=1, steps=2)
    assert (mailbox.messages, Case.objects.get().reason) == ([], "uncertain_effect")


def test_a_late_word_that_a_mail_did_not_leave_cannot_undo_a_later_try(world, mailbox):
    world.create(capture="automatic", customer_email="buyer@example.com")
    world.work(Lane.CALLS)
    mail, refused = (
        HANDLERS["mail"],
        effects.DeliveryTry(Effect.Status.PENDING, "the mail server answered 451"),
    )
    tries = []
    for _ in range(2):
        with transaction.atomic():
            tries += queue.claim(Lane.EFFECTS, {"mail": 1}, timezone.now())
            mail.start(tries[-1:])
            # The first worker never heard that its commit went through, so it stores its result again.
            mail.finish([(tries[0], refused)])
            queue.release(tries[:1])
        world.jump(minutes=1)
        queue.promote(Lane.EFFECTS, timezone.now())

    # The second try's worker died while sending.
    world.work()
    assert (mailbox.messages, world.cases()) == ([], ["uncertain_effect"])
