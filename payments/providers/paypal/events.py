"""The event types that PayPal publishes and Cuadre ignores, each with its reason.

A name stands for every type that starts with it. Orders, authorizations, captures, refunds and disputes are
not listed as families, so that a new type about one of them goes to a person.
"""

_BY_REASON = {
    "It moves no money.": """
        BILLING. CATALOG. CHECKOUT.ORDER.SAVED CUSTOMER.ACCOUNT-LIMITATION. CUSTOMER.MANAGED-ACCOUNT.
        CUSTOMER.MERCHANT-INTEGRATION. IDENTITY. MERCHANT. PAYMENT-TOKENIZATION. VAULT.
    """,
    "CUSTOMER.DISPUTE.CREATED carries the same news.": "RISK.DISPUTE.CREATED",
    "It is about a PayPal API that Cuadre does not use. Reconciliation reads its money from the report.": """
        CHECKOUT.CHECKOUT. INVOICING. PAYMENT.ORDER. PAYMENT.PAYOUTS-ITEM. PAYMENT.PAYOUTSBATCH.
        PAYMENT.REFERENCED-PAYOUT-ITEM. PAYMENT.SALE. PAYMENTS.PAYMENT.
    """,
}
_IGNORED = {name: reason for reason, names in _BY_REASON.items() for name in names.split()}


def why_ignored(event_type: str) -> str:
    return next((reason for name, reason in _IGNORED.items() if event_type.startswith(name)), "")
