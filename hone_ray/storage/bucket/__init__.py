"""Checkpoints in object stores, which can only list, get, put and delete."""
