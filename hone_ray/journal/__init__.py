"""What a run has done: its table in memory, and its journal on disk."""
