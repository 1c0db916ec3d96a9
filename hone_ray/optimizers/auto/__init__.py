"""The default method, which uses the others together."""
