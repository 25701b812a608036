from django.db import models

from core.db.fields import KeyField, text


class Decline(models.Model):
    """A declined try to pay or to save a card, kept for a day. payments/declines.py counts them."""

    id = KeyField(primary_key=True)
    account_id = KeyField()
    # Or the id of a setup. It is empty if the refusal was the provider's own, and so counts against no buyer.
    payment_id = KeyField()
    reason = text("Its failure code, for the comparison of providers.")
    ip = models.CharField(
        null=True, db_collation="C", help_text="A keyed digest of the merchant and the buyer's IP address."
    )
    buyer = models.CharField(null=True, db_collation="C", help_text="The same, with the e-mail address.")
    at = models.DateTimeField()

    class Meta:
        indexes = [
            models.Index(name="decline_by_payment", fields=["payment_id", "at"]),
            models.Index(name="decline_by_ip", fields=["ip", "at"]),
            models.Index(name="decline_by_buyer", fields=["buyer", "at"]),
        ]

    def __str__(self) -> str:
        return self.id
