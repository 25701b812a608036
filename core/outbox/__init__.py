"""The outbox: all background work is a row that is written in the transaction that causes it.

queue.py stores and claims jobs, handlers.py is what apps implement, drain.py runs one lane,
pacing.py limits each channel, and wake.py tells Celery that a lane has work.
"""
