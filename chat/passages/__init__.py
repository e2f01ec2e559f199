"""Finding, in files of any size, the passages that answer a question."""
