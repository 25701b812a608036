"""Brings a database that was restored from a backup level with the providers. Start at procedure.py."""
