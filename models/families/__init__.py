"""One record for each architecture. To add one, start at `records.py`."""
