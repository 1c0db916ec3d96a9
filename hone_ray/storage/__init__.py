"""A run as records in a store, and back; and what may change from one resume to the next."""
