"""Finding a payment, reading its history, and capturing, canceling or refunding it."""
