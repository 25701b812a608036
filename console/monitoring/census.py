"""Counts the payments in each state, in the background, so that a scrape reads nine rows."""

import time
from datetime import timedelta

from django.db.models import Count
from django.utils import timezone

from console.monitoring import marks
from core import db
from core.models import Sample
from payments.models import Payment

NAME = "cuadre_payments"
COUNTED = "census_counted"
_TURN = "census"
# After a count it rests this many times as long, so it takes 1% of a core however large the table is.
REST = 100
LEASE = timedelta(minutes=10)


def take() -> None:
    if not marks.take_turn(_TURN, LEASE):
        return
    now, began = timezone.now(), time.monotonic()
    try:
        with db.scanning():
            counts = dict(Payment.objects.values_list("status").annotate(number=Count("*")))
        Sample.objects.bulk_create(
            [
                Sample(name=NAME, labels=each, part="", value=counts.get(each, 0))
                for each in Payment.Status.values
            ],
            update_conflicts=True,
            update_fields=["value"],
            unique_fields=["name", "labels", "part"],
        )
        marks.put(COUNTED, now)
    finally:
        marks.put(_TURN, now + timedelta(seconds=(time.monotonic() - began) * REST))
