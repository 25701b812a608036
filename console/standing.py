"""Where the buyer's money is, in a line: charged, only held, neither, or not known."""

from functools import partial
from typing import NamedTuple

from console.templatetags.console import money
from payments.models import Kind, Operation, Payment
from payments.rules.dossier import Dossier
from payments.rules.money import suspense

Status = Payment.Status


class Standing(NamedTuple):
    tone: str
    headline: str
    details: list[str]


def standing(dossier: Dossier) -> Standing:
    tone, headline, detail = _by_status(dossier.payment)
    usual, details = headline, [detail]
    for operation in dossier.operations:
        if not operation.is_open or operation.kind == Kind.AUTHENTICATE:
            continue
        what = "authorization" if operation.kind == Kind.AUTHORIZE else operation.kind
        what = f"{what} of {money(operation.amount, operation.currency)}"
        takes_money = operation.kind == Kind.CAPTURE or (
            operation.kind == Kind.AUTHORIZE and dossier.payment.status == Status.CREATED
        )
        if takes_money and not operation.unsent and not dossier.payment.captured_amount:
            charges = operation.kind == Kind.CAPTURE or dossier.payment.automatic_capture
            tone, headline = "warn", f"Not known yet: it may be {'charged' if charges else 'held'}"
            details[0] = "Do not ask the buyer to pay again."
        if operation.status == Operation.Status.UNKNOWN:
            tone = "bad"
            details.append(f"The {what} got no clear answer, and may have gone through.")
        elif dossier.payment.status != Status.REQUIRES_ACTION:
            details.append(
                f"The {what} {'waits to be sent' if operation.unsent else 'is with the provider'}."
            )
    for (_, currency), amount in suspense(dossier).items():
        if amount > 0:
            tone, headline = "bad", f"Charged {money(amount, currency)} that this order does not account for"
            details[0] = f"It is stray money, and has its own case. Apart from that: {usual}."
    for dispute in dossier.payment.disputes.values():
        if dispute["status"] != "won":
            tone = "bad"
            details.append(
                f"A dispute over {money(dispute['amount'], dossier.payment.currency)} is {dispute['status']}."
            )
    return Standing(tone, headline, details)


def _by_status(payment: Payment) -> tuple[str, str, str]:
    show = partial(money, currency=payment.currency)
    charged = f"Charged {show(payment.captured_amount)}"
    told = "The signal to ship was published." if payment.announced else "The shop was not told to ship."
    if payment.released_amount:
        told += f" The other {show(payment.released_amount)} of the hold was released."
    match payment.status:
        case Status.CAPTURED:
            return "good", charged, told
        case Status.PARTIALLY_REFUNDED:
            return "good", f"{charged}, and {show(payment.refunded_amount)} refunded", told
        case Status.REFUNDED:
            return (
                "info",
                f"{charged}, and all of it refunded",
                "A refund can take days to show on a statement.",
            )
        case Status.REVERSED:
            back = f"The provider took {show(payment.reversed_amount)} back after the capture."
            return "bad", f"{charged}, then reversed", back
        case Status.AUTHORIZED:
            held = f"Only held: {show(payment.authorized_amount)}"
            return (
                "info",
                held,
                "Nothing is charged until it is captured. The buyer's bank may show it as pending.",
            )
        case Status.CANCELED if payment.authorized_amount:
            released = f"The hold of {show(payment.authorized_amount)} was released. A bank can take days to drop it."
            return "plain", "Not charged", released
        case Status.CANCELED:
            return "plain", "Not charged", "It was canceled before anything was held."
        case Status.FAILED:
            return "plain", "Not charged", f"The attempt failed: {payment.failure_code.replace('_', ' ')}."
        case Status.REQUIRES_ACTION:
            return "warn", "Not charged yet", "It waits for the buyer to finish with their bank or wallet."
    return "warn", "Not charged yet", "Nothing is held."
