"""How each provider's rows relate to its payments and payouts, in terms that name no provider."""

from typing import NamedTuple

from payments.providers.facts import About, FactOutcome
from reconciliation.formats.reading.columns import folded
from reconciliation.formats.rows import Format


class Traits(NamedTuple):
    # `Row.payment_reference` is the id of the whole attempt, and not of the capture or refund acted on.
    names_attempts: bool
    # Rows with one `Row.payout` add up to what was paid out for them.
    has_batches: bool
    # A batch is a payout, even while no row shows the payout itself.
    implies_payouts: bool
    # What its webhook calls a reversed capture, its report may call a chargeback.
    mixes_reversals: bool = False
    # A pattern that finds, in a fee row's type or reference, that a dispute caused it.
    dispute_fees: str = ""


TRAITS = {
    "stripe": Traits(names_attempts=True, has_batches=True, implies_payouts=True, dispute_fees="^d[pu]_"),
    "adyen": Traits(names_attempts=True, has_batches=True, implies_payouts=False),
    "paypal": Traits(
        names_attempts=False,
        has_batches=False,
        implies_payouts=False,
        mixes_reversals=True,
        dispute_fees="^T0106$|^T0114$|chargeback|disput|ckbuchung|konflikt|contracargo|trofacturation|litige|terugvordering",
    ),
}
STATEMENTS = [format for format in Format if format.source == "bank"]
# The reports that list the money of a period. A payment missing from any other proves nothing.
SETTLING = [format for format in Format if format not in (*STATEMENTS, Format.ADYEN_ACCOUNTING)]

_LIFECYCLE = {
    "authorised": (About.AUTHORIZE, FactOutcome.SUCCEEDED),
    "refused": (About.AUTHORIZE, FactOutcome.FAILED),
    "cancelled": (About.CANCEL, FactOutcome.SUCCEEDED),
    "sentforsettle": (About.CAPTURE, FactOutcome.SUCCEEDED),
    "settled": (About.CAPTURE, FactOutcome.SUCCEEDED),
    "sentforrefund": (About.REFUND, FactOutcome.SUCCEEDED),
    "refunded": (About.REFUND, FactOutcome.SUCCEEDED),
}


def lifecycle_news(record_type: str) -> tuple[About, FactOutcome] | None:
    """What a LIFECYCLE row proves, if it ends a request."""
    return _LIFECYCLE.get(folded(record_type))
