"""The keys and values that a search holds, shares and forgets."""
