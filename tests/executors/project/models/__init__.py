"""Models that are imported by their names."""
