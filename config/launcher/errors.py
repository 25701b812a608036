class CannotStart(Exception):
    """Something did not start. The message says why, in words for whoever typed the command."""
