"""Finds a model and opens it as one Checkpoint, wherever it lies."""
