"""Cuadre on one machine: `cuadre up`, `cuadre demo`, and the real processes that tests and benchmarks run.

process.py runs one child, postgres.py and redis.py run private servers, service.py puts Cuadre's own
processes on top of them, and playground.py adds the sandbox and the shop.
"""
