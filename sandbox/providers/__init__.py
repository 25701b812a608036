"""Simulated providers. The modules here are shared; each sub-package is one provider.

A provider's package exports `ACCOUNT`, a subclass of `account.Account`, and is served under its own name.
"""
