"""Fills a database as the first release did, and writes down what that release answered.

It runs in an unpacked copy of that release, so every import here is that release's. Never rename them.
Usage: first_release.py DATABASE_URL SANDBOX_URL SHOP_URL FOLDER
"""

# ruff: noqa: E402

import itertools
import json
import smtplib
import sys
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import django
import environ
import time_machine
import urllib3
from django.conf import settings
from django.core.management import call_command
from django.test.utils import setup_test_environment

DATABASE_URL, SANDBOX_URL, SHOP_URL, FOLDER = sys.argv[1:]
server = environ.Env.db_url_config(DATABASE_URL)
settings.DATABASES["default"].update(
    {key: server[key] for key in ("HOST", "PORT", "USER", "PASSWORD", "NAME")}
)
django.setup()
setup_test_environment()

from core.operators import Refused
from payments.apply import Evidence, apply
from payments.rules.dossier import Source
from reconciliation.finance.opening import SET_OPENING

from console import audit, payment_plans  # noqa: F401 (it registers the refund)
from core import approvals, recent, remedies
from core.models import Case, Lane
from ledger import seal
from payments import tags
from payments.models import Operation, Payment
from payments.providers.facts import About, Fact, Outcome
from reconciliation import banks
from reconciliation.finance import exports, months
from reconciliation.formats import Options
from sandbox.controls import Controls
from tests.fixtures import books
from tests.fixtures.cases import Desk, bad_release, failing_mail, short_capture, strangers_charge
from tests.fixtures.console import make_user
from tests.fixtures.world import World
from tests.remedies.test_ways_out import PROOF, failed_refund, hear, stray_charge

PROVIDERS = ("stripe", "adyen", "paypal")
worlds, payments, late_webhooks, posts = {}, {}, {}, []
clock = time_machine.travel(datetime.now(UTC)).start()


def merchant(name, provider, shop="events"):
    """A merchant with an account of its own, whose accepted requests are written down."""
    endpoint = SimpleNamespace(url=f"{SHOP_URL}/{shop}")
    world = worlds[name] = World(provider, Controls(SANDBOX_URL), endpoint, clock, name=name)
    send = world.api.post

    def post(path, body=None, *, key=None):
        key = f"request-{len(posts)}"
        response = send(path, body, key=key)
        posts.append([name, path, body, key, response.status_code, response.json.get("id")])
        return response

    world.api.post = post
    return world


def keep(name, order):
    payments[name] = [order.world.merchant.name, order.id]
    return order


def wait(steps=1, **duration):
    for _ in range(steps):
        clock.shift(timedelta(**duration))
        urllib3.request("POST", f"{SHOP_URL}/clock", json=duration)
        recent.forget()
        for world in worlds.values():
            world.sandbox.advance_clock(0)
        world.work()


def desk_at(order, prefix):
    desk.case = lambda reason=None: Case.objects.get(payment_id=order.id, key__startswith=prefix)
    return desk


def delay_webhooks(world):
    late_webhooks.setdefault(world.merchant.name, []).extend(each.body.decode() for each in world.webhooks())


def sell(world, **fields):
    order = world.create(capture="automatic", **fields)
    world.settle()
    return order


def disputes_and_strays(provider):
    world = merchant(f"{provider} history", provider)
    for outcome in ("open", "won", "lost"):
        order = keep(f"{provider} {outcome} dispute", sell(world))
        world.sandbox.open_dispute(order.reference)
        world.settle()
        if outcome != "open":
            world.sandbox.close_dispute(order.reference, won=outcome == "won")
            world.settle()
    keep(f"{provider} failed refund", failed_refund(world))
    keep(f"{provider} stray", stray_charge(world))
    if provider == "stripe":
        returned = stray_charge(world)
        desk_at(returned, "stray:").use("refund_stray")
        lost = keep("written off", stray_charge(world))
        world.sandbox.open_dispute(lost.reference)
        world.settle()
        desk_at(lost, "dispute:").use_approved("record_dispute", outcome="lost", **PROOF)
        desk_at(lost, "stray:").use_approved("write_off", **PROOF)


def chargebacks(provider):
    """One journal sums both chargebacks, and it is sealed. The second one's webhooks are lost."""
    world = merchant(f"{provider} chargebacks", provider)
    world.sandbox.control("set_fees", percent=0, fixed=100, dispute=1500)
    lost, unannounced = keep(f"{provider} charged back", sell(world)), sell(world)
    world.sandbox.open_dispute(lost.reference, 3000)
    world.sandbox.close_dispute(lost.reference, won=False)
    world.settle()
    world.sandbox.open_dispute(unannounced.reference, 500)
    world.webhooks()
    books.take_report(world)
    seal.catch_up()


def contradictions():
    """Adyen cannot be asked, so these stay open."""
    world = merchant("contradictions", "adyen")
    for name, amount in (("other figure", 7100), ("accepted figure", 7000)):
        order = keep(name, world.paid())
        reference = order.operations("capture")[0]["provider_reference"]
        hear(
            world, order, About.CAPTURE, Outcome.SUCCEEDED, reference=reference, amount=amount, currency="EUR"
        )
        if name == "accepted figure":
            desk_at(order, "amount_conflict:").use_approved("accept_theirs")
    for _ in range(2):
        declined = sell(world, token="pm_card_visa_chargeDeclined")
        hear(world, declined, About.CAPTURE, Outcome.SUCCEEDED)
    desk_at(declined, "contradiction:").use_approved("keep_ours")
    order = keep("restored by hand", world.paid())
    hear(world, order, About.CAPTURE, Outcome.REVERSED)
    desk_at(order, "reversal:").use_approved("record_restored", **PROOF)
    early = {"reference": "EARLY", "amount": 100, "currency": "EUR"}
    hear(world, world.authorized(), About.REFUND, Outcome.SUCCEEDED, **early)
    hear(
        world,
        dropped := world.authorized(),
        About.REFUND,
        Outcome.SUCCEEDED,
        **early | {"reference": "WRONG"},
    )
    wait(minutes=61)
    desk_at(dropped, "waiting:").use_approved("keep_ours")


def left_to_run_out():
    world = merchant("abandoned", "stripe")
    world.authorized()
    sell(world, token="pm_card_threeDSecure2Required")
    refunded = sell(world)
    world.sandbox.add_fault("pending", "refund")
    refunded.refund()
    world.settle()
    reference = refunded.operations("refund")[0]["provider_reference"]
    world.sandbox.fail_refund(reference)
    hear(world, refunded, About.REFUND, Outcome.REVERSED, reference=reference)


def notices_and_mail():
    world = merchant("notices", "stripe")
    strangers_charge(world)
    world.deliver(
        [world.sandbox.sign_webhook({"id": "evt_odd", "type": "odd", "data": {"object": {"id": "1"}}})]
    )
    desk_at(short_capture(world), "withheld:").use_approved("ship")
    with failing_mail(world, smtplib.SMTPServerDisconnected()):
        sell(world, customer_email="eva@example.com")
    with bad_release(SimpleNamespace()):
        sell(world)
        wait(6, minutes=1)
    erased = sell(world, customer_email="eli@example.com")
    call_command("erase_customer", f"--payment={erased.id}", "--reason=Asked for it")
    sell(merchant("shop down", "stripe", shop="down"))


def finance():
    world = merchant("finance", "stripe")
    sell(world).refund(amount=1200)
    world.settle()
    books.pay_out(world)
    banks.save_mapping(world.merchant.id, "Main account", Options(), actor="test")
    mismatched = merchant("mismatches", "stripe")
    sell(mismatched)
    [payout] = mismatched.sandbox.make_payouts()
    books.take_report(mismatched)
    short = (months.today(world.merchant), payout["amount"] - 100, f"STRIPE {payout['id']}")
    books.take(mismatched, books.bank_csv(short), name="bank.csv")
    books.take(mismatched, books.write_rows([books.stripe_row("stranger")]))
    sell(mismatched)
    other = merchant("other amount", "stripe")
    sell(other)
    [row] = books.read_rows(other.sandbox.report())
    books.take(
        other, books.write_rows([row | {"gross": "70.00", "customer_facing_amount": "70.00", "net": "68.67"}])
    )
    return f"{months.today(world.merchant):%Y-%m}"


def lose_answers_for_good():
    """Fifty days pass in which nothing is heard of these charges. A person then settles some."""
    lost = {}
    for provider in PROVIDERS:
        world = merchant(f"{provider} silence", provider)
        world.sandbox.add_fault("response_lost", "authorize", times=100)
        lost[provider] = [world.create(capture="automatic", amount=amount) for amount in (7200, 7300)]
        world.work()
        delay_webhooks(world)
        world.sandbox.set_outage("503")
    wait(18, hours=27)
    wait(days=30)
    for provider, (settled, unresolved) in lost.items():
        sandbox = settled.world.sandbox
        sandbox.clear_faults()
        reference = next(each["id"] for each in sandbox.books() if each["captured"] == 7200)
        typed = reference[:-1] if provider == "paypal" else reference
        desk_at(settled, "unresolved:").use_approved(
            "settle_unknown", outcome="succeeded", reference=typed, **PROOF
        )
        keep(f"{provider} settled by hand", settled)
        keep(f"{provider} unresolved", unresolved)
    world.work()


def zero_figure():
    world = merchant("zero", "adyen")
    order = keep("zero figure", world.authorized())
    order.capture()
    world.work()
    world.webhooks()
    reference = order.operations("capture")[0]["provider_reference"]
    hear(world, order, About.CAPTURE, Outcome.SUCCEEDED, reference=reference, amount=0, currency="EUR")


def recent_troubles():
    world = merchant("recent", "stripe")
    stray = world.authorized(order="TWICE")
    stray.cancel()
    world.settle()
    keep("beside stray money", world.authorized(order="TWICE"))
    world.sandbox.force_capture(stray.reference)
    world.settle()

    order = world.authorized()
    world.sandbox.add_fault("request_lost", "cancel")
    tag = tags.tag_of(order["operations"][0]["id"])
    strangers_charge(world, capture_method="manual", **{"metadata[cuadre]": tag})
    refusal = Fact(About.CANCEL, Outcome.FAILED, tags.tag_of(order.operations("cancel")[0]["id"]))
    apply([Evidence(world.account.id, Source.RESPONSE, refusal)])

    short = keep("awaits approval", short_capture(world))
    refused = merchant("credentials", "stripe")
    refused.sandbox.add_fault("401", "authorize", times=100)
    refused.create()
    refused.work()
    return desk_at(short, "withheld:").prepare("ship")().approval.id


def challenges(provider):
    world = merchant(f"{provider} challenges", provider)
    for name in ("failed challenge", "challenge"):
        order = keep(f"{provider} {name}", sell(world, token="pm_card_threeDSecure2Required"))
        if name == "failed challenge":
            order.answer_challenge(passed=False)
            world.settle()


def open_work():
    """An operation of each kind in each state. Those that are unsent come last, with no worker after them."""
    ready = []
    for state in ("accepted", "unknown", "unsent"):
        for provider in PROVIDERS:
            world = merchant(f"{provider} {state}", provider)
            ready.append((state, world, world.authorized(), world.authorized(), sell(world)))
    for state, world, to_capture, to_cancel, to_refund in ready:
        name = world.merchant.name
        if name == "stripe unsent":
            world.work(Lane.CALLS)
        if state == "unknown":
            for call in ("authorize", "capture", "cancel", "refund"):
                world.sandbox.add_fault("response_lost", call, times=100)
        elif state == "accepted" and world.provider != "adyen":
            world.sandbox.add_fault("pending", "refund")
        keep(f"{name} sale", world.create(capture="automatic"))
        keep(f"{name} authorization", world.create())
        keep(f"{name} capture", to_capture).capture()
        keep(f"{name} cancel", to_cancel).cancel()
        keep(f"{name} refund", to_refund).refund(amount=1000)
    for provider in PROVIDERS:
        delay_webhooks(worlds[f"{provider} unknown"])
        world = worlds[f"{provider} accepted"]
        for delivery in world.webhooks():
            assert world.post_webhook(delivery).status_code == 200


def answers(case, name, field):
    if name == "payment":
        return Payment.objects.filter(merchant_id=case.merchant_id).values_list("order", flat=True)
    return [str(value) for value, _ in getattr(field, "choices", [("Ticket4411", "")])]


def ask_for_everything():
    """Every action that needs a second person waits for one. Rival requests can wait side by side."""
    asked = [(SET_OPENING, {"account": worlds["mismatches"].account.id, "currency": "EUR", "amount": 5})]
    name, payment = payments["stripe won dispute"]
    approvals.set_policy(
        worlds[name].merchant.id, required=True, refund_limits={"EUR": 99}, actor="test", reason="Test."
    )
    asked.append(("payment.refund", {"payment": payment, "amount": 100, "once": "1"}))
    for case in Case.objects.filter(resolved_at=None):
        for remedy in remedies.offered(case):
            fields = remedy.fields(case)
            for values in itertools.product(*(answers(case, *each) for each in fields.items())):
                given = dict(zip(fields, values, strict=True))
                asked.append(("remedy", {"case": case.id, "remedy": remedy.name, "given": given}))
    requester = make_user("administrator", name="clara")
    for action, arguments in asked:
        with suppress(Refused):
            if (plan := approvals.plan(action, arguments)).waits_for_approval:
                approvals.submit(action, arguments, operator=requester, reason="Checked.", seen=plan.digest)


def describe(world):
    own = Payment.objects.filter(merchant=world.merchant).values_list("id", flat=True)
    paths = ["/v1/balances", "/v1/journals?limit=100", "/v1/events?limit=100"]
    paths += [f"/v1/payments/{each}" for each in own]
    return {
        "token": world.api.token,
        "account": world.account.id,
        "sandbox": world.sandbox.id,
        "reads": {path: world.api.request("GET", path).json for path in paths},
        "calls": len(world.sandbox.requests()),
    }


call_command("migrate", verbosity=0, skip_checks=True)
desk = Desk()
month = finance()
for each in PROVIDERS:
    disputes_and_strays(each)
    chargebacks(each)
contradictions()
notices_and_mail()
left_to_run_out()
lose_answers_for_good()
its_refund = books.stripe_row("returned", "-4.00", category="refund", payment_intent_id="pi_latecomer")
for row in (its_refund, books.stripe_row("latecomer")):
    books.take(worlds["mismatches"], books.write_rows([row]))
books.look_again(worlds["mismatches"])
call_command("close_period", month, "--merchant=finance", "--yes", "--reason=Month end")
(Path(FOLDER) / "exports").mkdir()
for kind in exports.KINDS:
    output = f"{FOLDER}/exports/{kind}.{exports.formats_of(kind)[0]}"
    call_command("export", kind, f"--period={month}", "--merchant=finance", f"--output={output}")
zero_figure()
approval = recent_troubles()
for each in PROVIDERS:
    challenges(each)
open_work()
ask_for_everything()
assert list(audit.problems()) == []
record = {
    "merchants": {name: describe(world) for name, world in worlds.items()},
    "payments": payments,
    "posts": posts,
    "late_webhooks": late_webhooks,
    "month": month,
    "approval": approval,
    "cases": list(Case.objects.filter(resolved_at=None).values("id", "key", "reason")),
    "notes": sorted({key for notes in Operation.objects.values_list("notes", flat=True) for key in notes}),
}
(Path(FOLDER) / "record.json").write_text(json.dumps(record))
