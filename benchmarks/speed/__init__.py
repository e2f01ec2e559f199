"""Decode step, prefill, memory and start-up, beside the peers and beside the machine's limits."""
