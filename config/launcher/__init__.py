"""Runs Cuadre on one machine as real processes, for `cuadre up`. Start at service.py."""
