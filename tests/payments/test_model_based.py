"""Commands mixed with repeated and reordered facts, checked against a provider that is a few integers.

The model provider never contradicts itself, but its news is delayed, duplicated and shuffled. Whenever all
of it has arrived, our books must equal the model's. In between, the rules of money must hold.
"""

import itertools
from dataclasses import dataclass, field

import pytest
from django.conf import settings
from hypothesis import HealthCheck, Phase
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from ledger.models import Entry
from payments import commands, store, tags
from payments.apply import Evidence, apply
from payments.commands import Ask
from payments.models import Event, Kind
from payments.providers.facts import About, Code, Fact, Outcome
from payments.rules import schedule
from payments.rules.dossier import Source
from payments.rules.requests import Refused

AMOUNT = 100
amounts = st.sampled_from([10, 40, 60, 100])
picks = st.integers(0, 30)
numbers = itertools.count()


@dataclass
class Charge:
    tag: str
    reference: str
    state: str = "held"
    captured: int = 0
    reversals: int = 0
    reversed: bool = False
    refunds: dict = field(default_factory=dict)

    @property
    def kept(self):
        return (0 if self.reversed else self.captured) - sum(amount for amount, _ in self.refunds.values())


class PaymentMachine(RuleBasedStateMachine):
    world = None

    @initialize(capture=st.sampled_from(["manual", "automatic"]), head_start=st.integers(0, 2))
    def create(self, capture, head_start):
        self.automatic = capture == "automatic"
        self.id = self.world.create(amount=AMOUNT, capture=capture).id
        self.charges, self.news, self.heard, self.answered = {}, [], [], set()
        self.canceled, self.version = False, 0
        # Otherwise few runs would get as far as refunds.
        for _ in range(head_start):
            self.provider_handles_requests(refuses=False)
            self.hear_everything()
            self.ask(commands.capture, None)

    @property
    def dossier(self):
        return store.read([self.id])[0]

    def ask(self, command, *arguments):
        try:
            return command(Ask(self.world.merchant.id, f"key-{next(numbers)}", "test"), self.id, *arguments)
        except Refused:
            return None

    # The shop

    @rule(amount=amounts)
    def capture(self, amount):
        self.ask(commands.capture, amount)

    @rule()
    def cancel(self):
        self.canceled |= self.ask(commands.cancel) is not None

    @rule(amount=st.none() | amounts)
    def refund(self, amount):
        self.ask(commands.refund, amount)

    @rule()
    def try_another_card(self):
        self.ask(commands.new_attempt, {"payment_method": "pm_card_visa"})

    # The provider

    def say(self, charge, about, outcome, tag=None, **more):
        self.news.append(Fact(about, outcome, tag or charge.tag, charge.reference, currency="EUR", **more))

    def take(self, charge, amount, tag=None):
        charge.state, charge.captured = "captured", amount
        self.say(
            charge, About.CAPTURE, Outcome.SUCCEEDED, tag, reference=f"cap_{charge.reference}", amount=amount
        )

    def give_back(self, charge, amount, tag=None):
        reference = f"re_{next(numbers)}"
        charge.refunds[reference] = amount, tag
        for outcome in (Outcome.PENDING, Outcome.SUCCEEDED):
            self.say(charge, About.REFUND, outcome, tag, reference=reference, amount=amount)

    @rule(refuses=st.booleans())
    def provider_handles_requests(self, refuses):
        with store.changing([self.id]) as dossiers:
            dossier = dossiers[self.id]
            unsent = [each for each in dossier.operations if each.unsent and each.id not in self.answered]
            sent = [
                each
                for each in unsent
                if schedule.begin(dossier, each, settings.CHALLENGE_LIMIT, settings.UNSENT_LIMIT)
            ]
        for operation in sent:
            self.answered.add(operation.id)
            tag, about = tags.tag_of(operation.id), About(operation.kind)
            charge = self.charges.setdefault(operation.attempt_id, Charge(tag, f"pi_{next(numbers)}"))
            if about is About.AUTHORIZE and refuses:
                charge.state = "declined"
                self.say(charge, about, Outcome.FAILED, code=Code.CARD_DECLINED)
            elif about is About.AUTHORIZE:
                self.say(charge, about, Outcome.PENDING)
                self.take(charge, AMOUNT) if self.automatic else self.say(
                    charge, about, Outcome.SUCCEEDED, amount=AMOUNT
                )
            elif about is About.CAPTURE and charge.state == "held" and not refuses:
                self.take(charge, operation.amount, tag)
            elif about is About.CANCEL and charge.state == "held":
                charge.state = "canceled"
                self.say(charge, about, Outcome.SUCCEEDED, tag)
            elif about is About.REFUND and operation.amount <= charge.kept and not refuses:
                self.give_back(charge, operation.amount, tag)
            else:
                self.say(charge, about, Outcome.FAILED, tag)

    def charges_that_are(self, state):
        return [charge for charge in self.charges.values() if charge.state == state]

    @precondition(lambda self: self.charges_that_are("held"))
    @rule(amount=st.none() | amounts)
    def hold_expires_or_is_captured_in_the_dashboard(self, amount):
        [charge] = self.charges_that_are("held")
        if amount:
            self.take(charge, amount)
        else:
            charge.state = "expired"
            self.say(charge, About.AUTHORIZE, Outcome.EXPIRED)

    @precondition(lambda self: self.charges_that_are("captured"))
    @rule(amount=amounts)
    def dashboard_refunds(self, amount):
        # Even beyond what was captured, as a provider might.
        self.give_back(self.charges_that_are("captured")[0], amount)

    @precondition(lambda self: any(charge.refunds for charge in self.charges.values()))
    @rule(pick=picks)
    def refund_comes_back(self, pick):
        charge = next(charge for charge in self.charges.values() if charge.refunds)
        reference = list(charge.refunds)[pick % len(charge.refunds)]
        amount, tag = charge.refunds.pop(reference)
        self.say(charge, About.REFUND, Outcome.REVERSED, tag, reference=reference, amount=amount)

    @precondition(lambda self: self.charges_that_are("captured"))
    @rule()
    def capture_is_reversed_or_restored(self):
        [charge] = self.charges_that_are("captured")
        charge.reversed = not charge.reversed
        charge.reversals += charge.reversed
        outcome = Outcome.REVERSED if charge.reversed else Outcome.RESTORED
        self.say(charge, About.CAPTURE, outcome, reference=f"cap_{charge.reference}", rank=charge.reversals)

    # The network

    def hear(self, facts):
        apply([Evidence(self.world.account.id, Source.WEBHOOK, fact) for fact in facts])
        self.heard += facts

    def hear_everything(self):
        news, self.news = self.news, []
        self.hear(news[::-1])

    @precondition(lambda self: self.news)
    @rule(pick=picks)
    def one_fact_arrives(self, pick):
        self.hear([self.news.pop(pick % len(self.news))])

    @precondition(lambda self: self.heard)
    @rule(pick=picks)
    def an_old_fact_is_repeated(self, pick):
        before = self.books(), self.dossier.payment.version
        self.hear([self.heard[pick % len(self.heard)]])
        assert (self.books(), self.dossier.payment.version) == before

    # What must hold

    def books(self):
        found = dict.fromkeys(("processor_receivable", "merchant_payable", "suspense"), 0)
        operations = [each.id for each in self.dossier.operations]
        for account, direction, amount in Entry.objects.filter(
            journal__operation_id__in=operations
        ).values_list("account", "direction", "amount"):
            found[account] += (
                amount if (direction == "debit") == (account == "processor_receivable") else -amount
            )
        return found

    def shipments(self):
        return Event.objects.filter(payment_id=self.id, type="payment.captured").count()

    @invariant()
    def the_rules_of_money_hold(self):
        dossier, books = self.dossier, self.books()
        payment = dossier.payment
        assert payment.captured_amount <= payment.authorized_amount <= AMOUNT
        assert payment.refunded_amount + payment.pending_refund_amount <= payment.captured_amount
        assert (
            books["merchant_payable"]
            == payment.captured_amount - payment.refunded_amount - payment.reversed_amount
        )
        assert books["processor_receivable"] == books["merchant_payable"] + books["suspense"]
        assert self.shipments() <= (0 if self.canceled else 1)
        assert sum(each.kind == Kind.AUTHORIZE and not each.failed for each in dossier.operations) <= 1
        assert payment.version >= self.version
        self.version = payment.version

    @rule()
    def once_all_is_heard_the_books_are_the_providers(self):
        self.hear_everything()
        payment, books = self.dossier.payment, self.books()
        assert books["processor_receivable"] == sum(charge.kept for charge in self.charges.values())
        assert payment.waiting == []
        paid = None if self.canceled else next(iter(self.charges_that_are("captured")), None)
        assert payment.captured_amount == (paid.captured if paid else 0)
        if paid:
            assert payment.refunded_amount == min(
                paid.captured, sum(amount for amount, _ in paid.refunds.values())
            )
            assert payment.reversed_amount == (paid.captured if paid.reversed else 0)
            assert self.shipments() == 1 or paid.captured < AMOUNT or paid.kept < AMOUNT

    def teardown(self):
        if hasattr(self, "id"):
            self.once_all_is_heard_the_books_are_the_providers()


@pytest.mark.filterwarnings("ignore::hypothesis.errors.HypothesisWarning")
def test_any_mix_of_commands_and_facts_keeps_the_rules_of_money(stripe_world):
    PaymentMachine.world = stripe_world
    limits = {
        "max_examples": 40,
        "stateful_step_count": 25,
        "deadline": None,
        "derandomize": True,
        "database": None,
        "phases": [Phase.generate],
    }
    run_state_machine_as_test(
        PaymentMachine, settings=hypothesis_settings(**limits, suppress_health_check=list(HealthCheck))
    )
