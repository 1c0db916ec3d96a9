"""Decides which points get rows, and what each method is told and when. It has neither I/O nor a clock."""
