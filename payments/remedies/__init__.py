"""The cases that payments open. Start at kinds.py, which gives each kind its steps, remedies and review.

preview.py previews a repair by running it on a copy of the payment.
"""
