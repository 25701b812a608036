"""Deliveries, the feed and customer mail."""

import email.policy
import socket
import threading
from datetime import timedelta

import pytest
from aiosmtpd.controller import Controller
from django.core.exceptions import ValidationError
from django.db import connection, transaction
from django.utils import timezone

from core.audit import audit_log
from core.cases.kinds import CaseKind
from core.cases.lifecycle import CaseDraft, open_cases
from core.db import run, write
from core.ids import new_id
from core.merchants.profile import save_merchant
from core.models import Case, Lane
from core.outbox import queue
from core.outbox.handlers import HANDLERS
from payments.events import effects, endpoints, feed, publish, retention
from payments.models import Effect, Endpoint, Event, FeedBatch
from payments.tasks import delete_delivery_logs
from tests.fixtures.console import log_in, make_user, url
from tests.fixtures.locks import holding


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


@pytest.mark.parametrize("limit", [1, 2, 4])
def test_a_page_of_the_feed_can_end_among_events_that_were_committed_together(world, monkeypatch, limit):
    monkeypatch.setattr(feed, "MOST_IN_BATCH", 3)
    about = {"merchant_id": world.merchant.id, "type": "payment.failed", "version": 1}
    events = [Event(id=f"evt_{n}", created_at=timezone.now(), **about) for n in range(9)]
    for event in events:
        event.set_content({"id": event.id})
    for together in (events[:5], events[5:6], events[6:]):
        write(feed.EVENTS.inserting(together), feed.appending(together))
    assert FeedBatch.objects.count() == 4
    rows_before = run("SELECT ctid::text FROM payments_event ORDER BY id")

    pages = [world.api.read("/v1/events", limit=limit)]
    while pages[-1]["has_more"]:
        pages.append(world.api.read("/v1/events", limit=limit, cursor=pages[-1]["next"]))
    assert [event["id"] for page in pages for event in page["data"]] == [event.id for event in events]
    assert run("SELECT ctid::text FROM payments_event ORDER BY id") == rows_before


def test_an_event_gives_back_text_that_looks_like_the_marks_in_its_stored_body(world):
    metadata = {"note": f"\x01\x02\x03\x04 \\x01 {world.merchant.id}"}
    order = world.paid(metadata=metadata)
    shown = world.api.read("/v1/events")["data"]
    assert shown == world.shop.received
    assert {(each["payment"]["id"], each["payment"]["metadata"]["note"]) for each in shown} == {
        (order.id, metadata["note"])
    }


def test_old_delivery_logs_are_deleted_unless_a_person_may_need_them(world, settings, monkeypatch):
    monkeypatch.setattr(retention, "BATCH", 2)
    settings.DELIVERY_RETENTION = timedelta(days=30)
    for _ in range(7):
        world.create(capture="automatic")
    world.catch_up()
    queued, in_a_case, of_open_payment, audited, resent, locked, plain = Effect.objects.order_by("id")
    case = {"kind": CaseKind.FAILED_EFFECT, "summary": "", "merchant_id": world.merchant.id}
    open_cases(
        [
            CaseDraft(key="effect:a", subject=in_a_case.id, **case),
            CaseDraft(key="effect:b", subject="b", payment_id=of_open_payment.event.payment_id, **case),
        ]
    )
    Case.objects.filter(key="effect:a").update(resolved_at=timezone.now())
    audit_log.record(actor="test", action="delivery.resend", subject=audited.id)

    world.jump(days=29)
    assert retention.delete_expired_logs(timezone.now()) == 0
    effects.send_again(resent.id)
    world.work(Lane.EFFECTS)
    effects.send_again(queued.id)
    world.jump(days=2)
    with holding(f"SELECT FROM payments_effect WHERE id = '{locked.id}' FOR UPDATE"):
        assert retention.delete_expired_logs(timezone.now(), seconds=0) == 1
    assert not Effect.objects.filter(id=plain.id).exists()
    assert (retention.delete_expired_logs(timezone.now()), Effect.objects.count()) == (1, 5)


def test_nothing_is_sent_again_once_its_log_is_deleted(world, mailbox):
    order = world.create(capture="automatic", customer_email="buyer@example.com")
    world.work()
    late, page = world.webhooks(), url("payment", order.id)
    world.jump(days=551)
    delete_delivery_logs()
    assert not Effect.objects.exists()

    world.deliver([world.sandbox.sign_webhook(each.body) for each in late])
    assert (len(mailbox.messages), len(world.shop.received), world.cases()) == (1, 1, [])
    assert world.api.read("/v1/events")["data"] == world.shop.received
    assert "too old to have a log" in log_in(make_user("operator")).get(page).text


def test_new_delivery_logs_take_the_space_of_deleted_ones(world):
    def deliver_and_measure():
        for _ in range(15):
            made = [
                Effect(id=new_id("eff"), event_id=new_id("evt"), target=world.endpoint.id) for _ in range(200)
            ]
            write(publish.EFFECTS.inserting(made))
            for effect in made:
                effect.status = Effect.Status.DONE
                effect.log_try("HTTP 204", timezone.now())
            publish.EFFECTS.update(made)
        return run("SELECT pg_total_relation_size('payments_effect')")[0][0]

    sizes = []
    for _ in range(4):
        sizes.append(deliver_and_measure())
        world.jump(days=551)
        assert retention.delete_expired_logs(timezone.now()) == 3000
        # As autovacuum does, but without cutting the file short, which a table in use does not allow. An index's
        # emptied pages are offered again by a later vacuum, once no transaction can still be reading them.
        for _ in range(2):
            run("SELECT pg_current_xact_id()")
            connection.cursor().execute("VACUUM (TRUNCATE false) payments_effect")
    assert max(sizes) < sizes[0] * 1.2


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
