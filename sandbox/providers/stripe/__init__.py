"""Stripe's API v1, as far as card payments, refunds, disputes and payouts need it."""

from sandbox.providers.stripe.api import StripeApi as ACCOUNT

__all__ = ["ACCOUNT"]
