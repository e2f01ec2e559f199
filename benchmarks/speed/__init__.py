"""Decode step, prefill, memory and start-up, beside the peers."""
