"""Evaluations as Ray tasks, and shards as Ray actors. No other package imports Ray."""
