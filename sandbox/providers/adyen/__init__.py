"""Adyen's Checkout API v72 for stored cards, its Standard webhooks and its settlement details report."""

from sandbox.providers.adyen.api import AdyenApi as ACCOUNT

__all__ = ["ACCOUNT"]
