"""The outbox: all background work is a row that is written in the transaction that causes it.

queue.py stores and claims jobs, handlers.py is what apps implement, drain.py runs one lane,
and pacing.py limits each channel. faults.py, blocked.py and probing.py look after jobs that raise or crash,
that meet a lock, and that wait out an outage. wake.py tells Celery that a lane has work, standby.py finds
it when Celery does not, and limits how many drains a lane has.
"""
