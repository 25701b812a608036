"""Logging in, with a second factor."""
