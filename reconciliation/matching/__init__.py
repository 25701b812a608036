"""Matches rows with operations, and opens a mismatch for whatever is left. Start at review.py."""
