"""A provider that is a few integers, and a network that delays, repeats and shuffles its news."""

import itertools
from dataclasses import dataclass, field

from django.conf import settings
from django.db import IntegrityError
from hypothesis import HealthCheck, Phase
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

from core import db
from ledger.models import Entry
from payments import repository, tags
from payments.models import Origin
from payments.providers.facts import About, Fact, FactOutcome, FactSource, FailureCode
from payments.rules import schedule
from payments.rules.requests import RequestRefused
from payments.services.apply import Evidence, apply
from payments.services.commands import Caller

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


def one_of(choices, pick):
    return choices[pick % len(choices)]


class Model(RuleBasedStateMachine):
    """A subclass adds the shop, puts its payments in `ids`, and says what must hold."""

    world = None

    def __init__(self):
        super().__init__()
        self.ids, self.charges, self.news, self.heard = [], {}, [], []
        self.automatic = False

    @classmethod
    def explore(cls, world, *, examples, steps):
        cls.world = world
        limits = hypothesis_settings(
            max_examples=examples,
            stateful_step_count=steps,
            deadline=None,
            derandomize=True,
            database=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        run_state_machine_as_test(cls, settings=limits)

    def ask(self, command, *arguments, origin=Origin.API):
        try:
            return command(Caller(self.world.merchant.id, f"key-{next(numbers)}", "test", origin), *arguments)
        except RequestRefused:
            return None

    def books(self, aggregate):
        found = dict.fromkeys(("processor_receivable", "merchant_payable", "suspense"), 0)
        operations = [each.id for each in aggregate.operations]
        for account, direction, amount in Entry.objects.filter(
            journal__operation_id__in=operations
        ).values_list("account", "direction", "amount"):
            found[account] += (
                amount if (direction == "debit") == (account == "processor_receivable") else -amount
            )
        return found

    # The provider

    def say(self, charge, about, outcome, tag=None, **more):
        self.news.append(Fact(about, outcome, tag or charge.tag, charge.reference, currency="EUR", **more))

    def take(self, charge, amount, tag=None):
        charge.state, charge.captured = "captured", amount
        self.say(
            charge,
            About.CAPTURE,
            FactOutcome.SUCCEEDED,
            tag,
            reference=f"cap_{charge.reference}",
            amount=amount,
        )

    def give_back(self, charge, amount, tag=None):
        reference = f"re_{next(numbers)}"
        charge.refunds[reference] = amount, tag
        for outcome in (FactOutcome.PENDING, FactOutcome.SUCCEEDED):
            self.say(charge, About.REFUND, outcome, tag, reference=reference, amount=amount)

    @rule(refuses=st.booleans())
    def provider_handles_requests(self, refuses):
        with repository.changing(self.ids) as aggregates:
            sent = [
                each
                for aggregate in aggregates.values()
                for each in list(aggregate.operations)
                if each.unsent
                and schedule.begin(aggregate, each, settings.CHALLENGE_LIMIT, settings.UNSENT_LIMIT)
            ]
        for operation in sent:
            tag, about = tags.tag_of(operation.id), About(operation.kind)
            charge = self.charges.setdefault(operation.attempt_id, Charge(tag, f"pi_{next(numbers)}"))
            if about is About.AUTHORIZE and refuses:
                charge.state = "declined"
                self.say(charge, about, FactOutcome.FAILED, code=FailureCode.CARD_DECLINED)
            elif about is About.AUTHORIZE:
                self.say(charge, about, FactOutcome.PENDING)
                self.take(charge, AMOUNT) if self.automatic else self.say(
                    charge, about, FactOutcome.SUCCEEDED, amount=AMOUNT
                )
            elif about is About.CAPTURE and charge.state == "held" and not refuses:
                self.take(charge, operation.amount, tag)
            elif about is About.CANCEL and charge.state == "held":
                charge.state = "canceled"
                self.say(charge, about, FactOutcome.SUCCEEDED, tag)
            elif about is About.REFUND and operation.amount <= charge.kept and not refuses:
                self.give_back(charge, operation.amount, tag)
            else:
                self.say(charge, about, FactOutcome.FAILED, tag)

    def charges_that_are(self, state):
        return [charge for charge in self.charges.values() if charge.state == state]

    @precondition(lambda self: self.charges_that_are("held"))
    @rule(pick=picks, amount=st.none() | amounts)
    def hold_expires_or_is_captured_in_the_dashboard(self, pick, amount):
        charge = one_of(self.charges_that_are("held"), pick)
        if amount:
            self.take(charge, amount)
        else:
            charge.state = "expired"
            self.say(charge, About.AUTHORIZE, FactOutcome.EXPIRED)

    @precondition(lambda self: self.charges_that_are("captured"))
    @rule(pick=picks, amount=amounts)
    def dashboard_refunds(self, pick, amount):
        # Even beyond what was captured, as a provider might.
        self.give_back(one_of(self.charges_that_are("captured"), pick), amount)

    @precondition(lambda self: any(charge.refunds for charge in self.charges.values()))
    @rule(pick=picks)
    def refund_comes_back(self, pick):
        charge = one_of([charge for charge in self.charges.values() if charge.refunds], pick)
        reference = one_of(list(charge.refunds), pick)
        amount, tag = charge.refunds.pop(reference)
        self.say(charge, About.REFUND, FactOutcome.REVERSED, tag, reference=reference, amount=amount)

    @precondition(lambda self: self.charges_that_are("captured"))
    @rule(pick=picks)
    def capture_is_reversed_or_restored(self, pick):
        charge = one_of(self.charges_that_are("captured"), pick)
        charge.reversed = not charge.reversed
        charge.reversals += charge.reversed
        outcome = FactOutcome.REVERSED if charge.reversed else FactOutcome.RESTORED
        self.say(charge, About.CAPTURE, outcome, reference=f"cap_{charge.reference}", rank=charge.reversals)

    # The network

    def hear(self, facts, source=FactSource.WEBHOOK):
        batch = [Evidence(self.world.account.id, source, fact) for fact in facts]
        try:
            apply(batch)
        except IntegrityError as error:
            # Two payments of one batch may both claim their order. The workers then go one by one too.
            assert db.violated_constraint(error) == "one_live_payment_per_order"
            for evidence in batch:
                apply([evidence])
        self.heard += facts

    def hear_everything(self):
        news, self.news = self.news, []
        self.hear(news[::-1])

    @precondition(lambda self: self.news)
    @rule(pick=picks)
    def one_fact_arrives(self, pick):
        self.hear([self.news.pop(pick % len(self.news))])
