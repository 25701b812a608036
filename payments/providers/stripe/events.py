"""The event types that Stripe publishes and Cuadre ignores, each with its reason.

A name without a dot stands for every type that starts with it. Payments, charges and refunds are listed type
by type, so that a new type about one of them goes to a person.
"""

_BY_REASON = {
    "It moves no money.": """
        account apps balance_settings billing billing_portal capability coupon customer entitlements file
        financial_connections identity mandate payment_intent.created payment_intent.partially_funded
        payment_link payment_method person plan price product promotion_code quote recipient setup_intent sigma
        sku subscription_schedule tax tax_rate terminal test_helpers three_d_secure
    """,
    "It is a warning of fraud, and moves no money. Any refund or dispute has events of its own.": """
        radar review
    """,
    "The payment's own events carry the same news.": """
        charge.captured charge.expired charge.failed charge.pending charge.refunded charge.succeeded
        charge.updated checkout credit_note invoice invoice_payment invoiceitem order source
    """,
    "Reconciliation reads this from the balance history.": """
        application_fee balance climate payout reporting reserve topup transfer
    """,
    "It is about a Stripe product whose money is kept apart from payments.": """
        cash_balance customer_cash_balance_transaction issuing_authorization issuing_card issuing_cardholder
        issuing_dispute issuing_personalization_design issuing_token issuing_transaction treasury
    """,
}
_IGNORED = {name: reason for reason, names in _BY_REASON.items() for name in names.split()}


def why_ignored(event_type: str) -> str:
    return _IGNORED.get(event_type) or _IGNORED.get(event_type.partition(".")[0], "")
