"""A small storefront that uses only Cuadre's public API. It doubles as the integration example.

Read `checkout.py` for the buyer's side, then `events.py` and `store.py` for how an order ships once.
"""
