"""The drill: real processes take payments while faults strike, and an auditor then looks for what was lost.

run.py tells the whole of it. stage.py starts the processes, orders.py and client.py are the traffic, faults.py
strikes, settling.py drains the backlog, and auditor/ judges. unguarded.py takes a guard out, to show it fail.
"""
