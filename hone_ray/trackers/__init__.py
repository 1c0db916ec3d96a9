"""Mirrors a run to MLflow, TensorBoard and Weights & Biases."""
