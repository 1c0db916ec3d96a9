"""CMA-ES, and ACM-ES, which adds a surrogate model."""
