"""Every decision about a payment, as functions of a Dossier. Nothing here reads a database, clock or network.

requests.py takes commands, evidence.py takes facts, schedule.py says what to do next, and each of them
ends in settle.py, which derives the status, the totals and the events.
"""
