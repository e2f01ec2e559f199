"""Pulling fields out of a text. The model only points: each value is one that the text has."""
