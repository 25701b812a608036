"""Every decision about a payment, as functions of a PaymentAggregate. Nothing here reads a database, clock or network.

requests.py takes commands, evidence.py takes facts, schedule.py says what to do next, and each of them
ends in recompute.py, which derives the status, the totals and the events.

A fact goes by what it is about to attempts.py, movements.py or disputes.py. A movement is found by
matcher.py, ended by outcomes.py, undone by reversals.py and booked by money.py. A fact that disagrees with
us goes to conflicts.py, and holds.py says whether the order may ship.
"""
