"""Answers requests: the scheduler that joins searches to the model, and what it reuses."""
