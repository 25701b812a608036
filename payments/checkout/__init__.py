"""The page that a buyer sees at a payment's `checkout_url`."""
