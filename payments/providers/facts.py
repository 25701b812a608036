"""Facts: what a provider said, in the same words whether it came by response, webhook, look-up or report."""

from dataclasses import asdict, dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any

import orjson

# Above any provider's ids, tags and codes, and short enough for an index.
MAX_TEXT = 600


class InvalidFact(ValueError):
    """What the provider said cannot be stored. The caller keeps the original, and books nothing."""


class About(StrEnum):
    AUTHORIZE = "authorize"
    AUTHENTICATE = "authenticate"
    CAPTURE = "capture"
    CANCEL = "cancel"
    REFUND = "refund"
    DISPUTE = "dispute"
    # The provider undid the payment, and does not vouch for which of the two that took.
    CANCEL_OR_REFUND = "cancel_or_refund"


class FactOutcome(StrEnum):
    # Accepted, and the result will follow. Of a dispute: it is open.
    PENDING = "pending"
    # A capture that succeeded implies its authorization, so one fact is enough for both.
    SUCCEEDED = "succeeded"
    # It never took effect and never will.
    FAILED = "failed"

    # Of an authorization: the buyer must act.
    ACTION_REQUIRED = "action_required"
    # Of an authorization: the buyer has acted, and we must now complete the authentication.
    APPROVED = "approved"
    # Of an authorization: the provider ended the hold or the challenge. An amount below the attempt's says that
    # only that much was left. The whole amount says nothing, since Adyen may give it after a partial capture.
    EXPIRED = "expired"
    # Of an authorization: no resend will move it, and the provider has not ruled it out. Only a cancel can.
    STUCK = "stuck"

    # Of a capture or refund: it ended up undone, perhaps after a success that we have yet to hear of.
    REVERSED = "reversed"
    # Of a capture or refund: the provider made good a reversal.
    RESTORED = "restored"

    # Of a dispute.
    WON = "won"
    LOST = "lost"


class FailureCode(StrEnum):
    """Why an operation failed, in words that are the same for every provider."""

    CARD_DECLINED = "card_declined"
    INSUFFICIENT_FUNDS = "insufficient_funds"
    EXPIRED_CARD = "expired_card"
    INCORRECT_DETAILS = "incorrect_details"
    AUTHENTICATION_FAILED = "authentication_failed"
    AUTHENTICATION_REQUIRED = "authentication_required"
    INVALID_PAYMENT_METHOD = "invalid_payment_method"
    PROCESSING_ERROR = "processing_error"
    PROVIDER_REFUSED = "provider_refused"
    AMOUNT_MISMATCH = "amount_mismatch"
    ALREADY_CAPTURED = "already_captured"
    NOT_REFUNDABLE = "not_refundable"
    EXPIRED = "expired"
    CANCELED = "canceled"


class FactSource(StrEnum):
    RESPONSE = "response"
    WEBHOOK = "webhook"
    LOOK_UP = "look_up"
    REPORT = "report"
    OPERATOR = "operator"

    @property
    def confirms(self) -> bool:
        """Whether it decides a conflict: it is the provider's present word, or a person's."""
        return self in (FactSource.LOOK_UP, FactSource.OPERATOR)


class TokenState(StrEnum):
    # The buyer has just saved it, or has saved it again.
    SAVED = "saved"
    # The provider has changed its details, as when the bank renews a card.
    UPDATED = "updated"
    # It can no longer be charged.
    REMOVED = "removed"


@dataclass(frozen=True, slots=True)
class TokenFact:
    """What a provider said about a payment method that it stores. Leave empty whatever it did not say."""

    state: TokenState
    # The provider's id for the stored method. It is unique within the account. A REMOVED fact without one
    # means every token of its `provider_customer`.
    token: str
    # A SAVED fact needs one of these two to find its customer, unless it comes in a `Fact` or a `SetupResult`:
    # our tag on the attempt or the setup that saved it, and `Params.customer_reference`.
    tag: str = ""
    customer_reference: str = ""
    # The provider's id for the token's owner. It comes back in later charges and in the removal.
    provider_customer: str = ""
    # The type of payment method, such as `card`.
    method: str = ""
    card_brand: str = ""
    card_last4: str = ""
    exp_month: int | None = None
    exp_year: int | None = None
    # Equal for two tokens of one card or wallet. Without it, cards are compared by the four fields above.
    fingerprint: str = ""
    # When the details were true, if the provider says. Older details never replace newer ones.
    as_of: datetime | None = None
    # When the buyer entered it, if that was not at `as_of`.
    entered_at: datetime | None = None
    # The shop's id for the customer, from a provider with a `history`. Only a recovery reads it.
    customer: str = ""
    # Not for adapters: its webhook has just come and will be read again, so it can wait for one with our tag.
    may_wait: bool = False

    def __post_init__(self) -> None:
        references = (self.token, self.tag, self.customer_reference, self.provider_customer, self.customer)
        _check_texts((*references, self.method, self.card_brand, self.card_last4, self.fingerprint))
        if not (self.token or (self.state is TokenState.REMOVED and self.provider_customer)):
            raise InvalidFact("a stored payment method has no token")
        if self.exp_month not in (None, *range(1, 13)) or self.exp_year not in (None, *range(2000, 2200)):
            raise InvalidFact("a card's expiry is out of range")


def _check_texts(texts: tuple[str, ...]) -> None:
    try:
        joined = "".join(texts)
    except TypeError:
        raise InvalidFact("a reference or a code is not a text") from None
    if "\x00" in joined or (len(joined) > MAX_TEXT and max(map(len, texts)) > MAX_TEXT):
        raise InvalidFact("a reference or a code is not a short text")


@dataclass(frozen=True, slots=True)
class Fact:
    about: About
    outcome: FactOutcome
    # The most specific of our tags that the provider returned, as it came: that of the operation itself,
    # or else that of its attempt. Take it only from a field that the provider vouches for.
    tag: str = ""
    # The provider's id for the whole attempt: a PaymentIntent, a payment's pspReference, an order.
    attempt_reference: str = ""
    # The provider's id for this capture, cancel, refund or dispute.
    reference: str = ""
    # A second id that calls or reports use for the same thing: a charge, a PayPal authorization.
    alias: str = ""
    # Of a refund or dispute: the capture's id, where it is not the attempt's.
    capture_reference: str = ""
    # In ISO 4217 minor units. None when the provider does not say.
    amount: int | None = None
    currency: str = ""
    code: FailureCode | None = None
    # The provider's own code for a failure or a dispute. Operators see it, and buyers never do.
    detail: str = ""
    # With ACTION_REQUIRED: `type`, `url`, `method` and `data`.
    next_action: dict[str, Any] | None = None
    capture_before: datetime | None = None
    card_brand: str = ""
    card_last4: str = ""
    # The type of payment method, where the buyer chose it on the provider's page.
    method: str = ""
    # The provider's id for a hosted page. Give it only in a fact that tells the page's own state.
    page_reference: str = ""
    page_expires_at: datetime | None = None
    # The buyer can pay there no longer: it was completed, closed or has expired.
    page_closed: bool = False
    # When the money moved, if the provider says. It picks the journal's month.
    occurred_at: datetime | None = None
    # When the provider says that it happened, in a field that it does not vouch for. It moves no money: it
    # can only send to a person what would otherwise pass for a duplicate.
    claimed_at: datetime | None = None
    # Orders facts that can alternate. The nth reversal and its restoration have rank n, and of a dispute's
    # outcomes the highest rank stands.
    rank: int = 1
    # Of a reversal: its own id, where the provider can take a capture back in parts. It replaces the rank.
    part: str = ""
    # The source could not have carried the operation's own tag, so its absence does not mean "not ours".
    anonymous: bool = False
    # Of a dispute: it is an inquiry, which takes no money and which a refund can end.
    inquiry: bool = False
    # Of a dispute: it is only the issuer's report of fraud, which may or may not lead to one.
    fraud_warning: bool = False
    # Of a dispute: the merchant has responded, and waits for the other side.
    answered: bool = False
    # Of a dispute: the provider's deadline for contesting it.
    respond_by: datetime | None = None
    # Of an authorization: we asked to capture it in parts, and the provider allows only one capture.
    single_capture: bool = False
    # Of a capture: the amount is the sum of all the attempt's captures, and the tag is that of our latest.
    is_total: bool = False
    # Of a capture: nothing more can be captured.
    ends_hold: bool = False
    # Of a refund: it may only record that the uncaptured part of a hold was released.
    may_be_release: bool = False
    # A refusal that says nothing about an earlier try. It counts only if this was the operation's only one.
    only_this_try: bool = False
    # The method that the provider has stored with this attempt. It is ignored unless we asked for that.
    saved: TokenFact | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        """A payload of an unforeseen shape must not leave anything here that cannot be stored."""
        references = (self.tag, self.attempt_reference, self.reference, self.alias, self.capture_reference)
        texts = (
            *references,
            self.part,
            self.currency,
            self.detail,
            self.card_brand,
            self.card_last4,
            self.method,
            self.page_reference,
        )
        _check_texts(texts)
        if self.amount is not None and not (isinstance(self.amount, int) and 0 <= self.amount < 2**63):
            raise InvalidFact("an amount is out of range")

    @property
    def references(self) -> list[str]:
        """The provider's ids that it names, the most specific first."""
        names = (self.reference, self.alias, self.capture_reference, self.attempt_reference)
        return [name for name in names if name]

    def to_json(self) -> dict[str, Any]:
        """Without the fields that say nothing. A 0 says something."""
        said = {name: value for name, value in asdict(self).items() if value or type(value) is int}
        # A token is stored as soon as it is heard of, and a copy in a case would outlive its erasure.
        said.pop("saved", None)
        return orjson.loads(orjson.dumps(said))

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Fact":
        return cls(**{name: _PARSERS.get(name, lambda same: same)(value) for name, value in stored.items()})


_PARSERS: dict[str, Any] = {
    "about": About,
    "outcome": FactOutcome,
    "code": FailureCode,
    "capture_before": datetime.fromisoformat,
    "page_expires_at": datetime.fromisoformat,
    "occurred_at": datetime.fromisoformat,
    "claimed_at": datetime.fromisoformat,
    "respond_by": datetime.fromisoformat,
}


def optional_time(written: Any) -> datetime | None:
    """A time that a fact can do without. It is None unless it is in ISO 8601, with its zone."""
    try:
        moment = datetime.fromisoformat(written)
    except (TypeError, ValueError):
        return None
    return moment if moment.tzinfo else None
