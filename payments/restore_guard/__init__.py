"""Notices a restored database, and holds all writes and sends until a recovery has ended."""
