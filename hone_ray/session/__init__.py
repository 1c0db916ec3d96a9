"""A run in progress, and its two clients: the driver, and ask and tell."""
