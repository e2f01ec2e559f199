"""The commands that need no front end of their own, and what turns options into flags."""
