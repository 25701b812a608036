"""The columns that only some kinds of operation use. They share one table, so a payment loads in one query."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from django.db import models

from core.db.fields import KeyField, TypedJSONField, flag, text
from payments.providers.facts import Fact


class Leftover(models.TextChoices):
    """Why an attempt that pays for nothing must still be canceled at the provider."""

    CHALLENGE = "challenge", "Whoever saw its challenge could confirm it again"
    HOLD = "hold", "It holds the buyer's money"


class Expiry(models.TextChoices):
    """How far we have got with a hold that is running out."""

    WARNED = "warned", "The shop was warned"
    ASKED = "asked", "Its time is up, and the provider was asked"
    OVERDUE = "overdue", "The provider has not confirmed its end, so it has a case"


class Shipment(models.TextChoices):
    """What became of the signal to ship, if it was ever held back or is one part's own."""

    WITHHELD = "withheld", "It waits for a person"
    WAS_WITHHELD = "was_withheld", "It no longer waits"
    ANNOUNCED = "announced", "The shop was told to ship this part"


class WriteOff(NamedTuple):
    currency: str
    amount: int


def _fact_field(help_text: str) -> "TypedJSONField[Fact | None]":
    return TypedJSONField(sparse=True, parse=Fact.from_json, dump=Fact.to_json, help_text=help_text)


class AttemptFields(models.Model):
    method = text("The type of payment method, such as `card`.")
    card_brand = text()
    card_last4 = text()
    erased = flag("Its personal data was erased, and a late webhook must not bring the card back.")
    queued = models.BooleanField(default=False, help_text="It waits for the previous attempt to end.")
    prepared = flag("It was created at the provider first, and is confirmed second.")

    hosted = flag("The buyer pays on the provider's own page.")
    page_reference = text("The provider's id for that page.")
    page_expires_at = models.DateTimeField(null=True)
    page_closed = flag("The buyer can no longer pay on it.")
    approved_meanwhile = flag("Of a call that pays an approved page: an approval came before its answer.")

    challenged_at = models.DateTimeField(null=True, help_text="When the buyer was first asked to act.")
    next_action: "TypedJSONField[Mapping[str, Any] | None]" = TypedJSONField(sparse=True)
    checked_before_cancel = flag("Its challenge ran out, and the provider was asked one last time.")

    hold_expires_at = models.DateTimeField(null=True)
    hold_is_guess = flag("The provider named no deadline, so that one comes from the method's policy.")
    expiry = text(choices=Expiry)
    single_capture = models.BooleanField(
        null=True, help_text="The provider allows this hold only one capture."
    )
    release_reference = text("The provider's record of releasing the rest of the hold.")

    ended_as = text("The failure code with which a cancel or an expiry ended it.")
    given_up_as = text("We cancel it because it cannot pay. This is the payment's failure code afterwards.")
    leftover = text(choices=Leftover)
    contested = flag("It has failed, and the provider has since claimed that it took the money.")
    claimed_refund = _fact_field("A webhook that passed for a cancel, though it called itself a refund.")
    dropped_facts: "TypedJSONField[tuple[str, ...]]" = TypedJSONField(
        sparse=True,
        default=tuple,
        parse=tuple,
        help_text="The digests of facts that an operator turned down.",
    )

    class Meta:
        abstract = True


class MovementFields(models.Model):
    """Of captures, refunds, and the reversals and recoveries that follow them."""

    parent_id = KeyField(blank=True, help_text="What a refund, reversal or recovery acts on.")
    stray_amount = models.BigIntegerField(default=0, help_text="The part that is booked to suspense.")
    confirmed_amount = models.BigIntegerField(
        null=True, help_text="The provider's other figure, whose difference is booked as another operation."
    )
    confirmed_currency = text()
    before_books = flag("It was imported from before the account's books begin, so it has no journal.")
    undone = flag("It failed, and any later word of its success is old or booked elsewhere.")
    latest_webhook = _fact_field("The latest by the provider's date, where only dates tell rounds apart.")
    doubted_round = text("The key of the case that asks whether that webhook began another round.")

    # Of a capture.
    final = models.BooleanField(
        null=True, help_text="Whether this part ends the hold. Empty unless its payment is captured in parts."
    )
    hold_reference = text("The provider's id for the renewed hold that it is taken from.")
    shipment = text(choices=Shipment)
    cleared_to_ship = flag("An operator decided that the order ships.")
    write_offs: "TypedJSONField[tuple[WriteOff, ...]]" = TypedJSONField(
        sparse=True,
        default=tuple,
        parse=lambda stored: tuple(WriteOff(*each) for each in stored),
        dump=lambda write_offs: [list(each) for each in write_offs],
    )
    written_off_as_chargeback = models.BigIntegerField(default=0, db_default=0)

    # Of a refund.
    of_stray = flag("It returns stray money, and not the order's.")
    repays_id = text("The failed refund's reversal that it makes up for.")

    # Of a reversal or a recovery.
    rank = models.IntegerField(
        null=True, help_text="The nth reversal and its recovery have rank n. A corrected figure has rank 0."
    )
    reserved = flag("The provider may yet repair the failed refund, so its amount stays reserved.")
    repaid_by_dispute = flag("A lost dispute gave the buyer what the failed refund did not.")
    dismissed_at = models.DateTimeField(null=True, help_text="When the buyer was dealt with outside Cuadre.")

    class Meta:
        abstract = True
