"""What users read a run through."""
