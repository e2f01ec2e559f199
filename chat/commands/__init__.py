"""The front ends that run once and exit, and what turns options into flags."""
