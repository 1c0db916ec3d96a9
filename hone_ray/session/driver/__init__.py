"""Carries a session's rows to workers and their results back."""
