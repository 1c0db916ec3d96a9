"""Supervised worker processes, for local runs and for Ray tasks that need a timeout."""
