"""Which days and batches the imported files cover."""

from datetime import date

from core.models import Merchant


def missing_for_month(merchant: Merchant, month: date) -> list[str]:
    """One sentence for each report or statement that the month still lacks. Empty when nothing is missing."""
    raise NotImplementedError
