"""The root of all expected failures, and those that come from a model's files."""

from collections.abc import Callable
from importlib.util import find_spec

Notify = Callable[[str], None]  # tells the user of something that is no failure


class BeamchatError(Exception):
    """An expected failure. Its message is a line or two that name the cause and the fix."""


class ModelError(BeamchatError):
    """A model or its tokenizer can't be found, read or run."""


class OutOfMemoryError(ModelError):
    def __init__(self, memory: str) -> None:
        super().__init__(memory)

    def __str__(self) -> str:
        smaller = "--device cpu" if self.args[0] == "GPU" else "--quantize"
        return (
            f"Out of {self.args[0]} memory. Try fewer --beams, fewer --max-new-tokens, "
            f"a --kv-budget, {smaller}, a smaller model or, in a batch, a smaller --batch-size."
        )


def require_package(name: str, needed_by: str, error: type[BeamchatError] = ModelError) -> None:
    """For the packages that a light install leaves out."""
    if not find_spec(name):
        raise error(f"{needed_by} needs {name}, which is not installed: pip install {name}.")


def first_line(error: BaseException) -> str:
    """Of a library's message, which may run to pages."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0]
