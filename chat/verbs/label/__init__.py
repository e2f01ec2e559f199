"""Giving each text one of a set of labels, with its probability."""
