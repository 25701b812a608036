"""Payouts, from the provider's report to the deposit at the bank."""
