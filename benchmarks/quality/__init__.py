"""How good the answers are under each setting, beside greedy's, on public data sets."""
