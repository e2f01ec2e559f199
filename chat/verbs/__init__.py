"""Labelling and extraction, and the solved examples that any command can show the model."""
