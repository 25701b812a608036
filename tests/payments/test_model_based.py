"""Commands mixed with repeated and reordered facts, checked against a provider that is a few integers.

The model provider never contradicts itself, but its news is delayed, duplicated and shuffled. Whenever all
of it has arrived, our books must equal the model's. In between, the rules of money must hold.
"""

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, precondition, rule

from payments import repository
from payments.models import Event, Kind
from payments.services import commands
from tests.payments.model import AMOUNT, Model, amounts, one_of, picks


class PaymentMachine(Model):
    @initialize(capture=st.sampled_from(["manual", "automatic"]), head_start=st.integers(0, 2))
    def create(self, capture, head_start):
        self.automatic = capture == "automatic"
        self.id = self.world.create(amount=AMOUNT, capture=capture).id
        self.ids.append(self.id)
        self.canceled, self.version = False, 0
        # Otherwise few runs would get as far as refunds.
        for _ in range(head_start):
            self.provider_handles_requests(refuses=False)
            self.hear_everything()
            self.ask(commands.capture, self.id, None)

    @property
    def aggregate(self):
        return repository.read([self.id])[0]

    # The shop

    @rule(amount=amounts)
    def capture(self, amount):
        self.ask(commands.capture, self.id, amount)

    @rule()
    def cancel(self):
        self.canceled |= self.ask(commands.cancel, self.id) is not None

    @rule(amount=st.none() | amounts)
    def refund(self, amount):
        self.ask(commands.refund, self.id, amount)

    @rule()
    def try_another_card(self):
        self.ask(commands.new_attempt, self.id, {"payment_method": "pm_card_visa"})

    # What must hold

    @precondition(lambda self: self.heard)
    @rule(pick=picks)
    def an_old_fact_is_repeated(self, pick):
        before = self.books(self.aggregate), self.aggregate.payment.version
        self.hear([one_of(self.heard, pick)])
        assert (self.books(self.aggregate), self.aggregate.payment.version) == before

    def shipments(self):
        return Event.objects.filter(payment_id=self.id, type="payment.captured").count()

    @invariant()
    def the_rules_of_money_hold(self):
        aggregate, books = self.aggregate, self.books(self.aggregate)
        payment = aggregate.payment
        assert payment.captured_amount <= payment.authorized_amount <= AMOUNT
        assert payment.refunded_amount + payment.pending_refund_amount <= payment.captured_amount
        assert (
            books["merchant_payable"]
            == payment.captured_amount - payment.refunded_amount - payment.reversed_amount
        )
        assert books["processor_receivable"] == books["merchant_payable"] + books["suspense"]
        assert self.shipments() <= (0 if self.canceled else 1)
        assert sum(each.kind == Kind.AUTHORIZE and not each.failed for each in aggregate.operations) <= 1
        assert payment.version >= self.version
        self.version = payment.version

    @rule()
    def once_all_is_heard_the_books_are_the_providers(self):
        self.hear_everything()
        payment, books = self.aggregate.payment, self.books(self.aggregate)
        assert books["processor_receivable"] == sum(charge.kept for charge in self.charges.values())
        assert payment.waiting == ()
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
    PaymentMachine.explore(stripe_world, examples=40, steps=25)
