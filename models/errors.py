"""The root of all expected failures, and those that come from a model's files."""


class BeamchatError(Exception):
    """An expected failure. Its message is a line or two that name the cause and the fix."""


class ModelError(BeamchatError):
    """A model or its tokenizer can't be found, read or run."""
