"""Compares five records of the same orders. It imports none of Cuadre's code, so it shares none of its mistakes."""
