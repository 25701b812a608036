"""PayPal's Orders, Payments, Webhooks and Transaction Search APIs, as far as Cuadre needs them."""

from sandbox.providers.paypal.api import PayPalApi as ACCOUNT

__all__ = ["ACCOUNT"]
