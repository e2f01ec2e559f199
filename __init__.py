"""A chatbot that answers by beam search. Only the names in `__all__` are public."""

from importlib import import_module
from importlib.util import find_spec

TYPE_CHECKING = False  # typing is slow to import, and the command can't catch Ctrl-C yet
if TYPE_CHECKING:
    from typing import Any

    from beamchat.chat.bot import Chatbot
    from beamchat.chat.errors import (
        BeamchatError,
        ConstraintError,
        InputError,
        ModelError,
        UsageError,
    )
    from beamchat.chat.results import (
        Answer,
        Labelled,
        Result,
        Source,
        Timing,
        Token,
        ToolCall,
        Usage,
    )
    from beamchat.models.cache.for_transformers import FixedMemoryCache

__version__ = "0.1.0"
__all__ = [
    "Answer",
    "BeamchatError",
    "Chatbot",
    "ConstraintError",
    "InputError",
    "Labelled",
    "ModelError",
    "Result",
    "Source",
    "Timing",
    "Token",
    "ToolCall",
    "Usage",
    "UsageError",
]
if find_spec("transformers") and find_spec("torch"):  # else `import *` and help() would fail
    __all__ += ["FixedMemoryCache"]

# Imported on first use, lightest first, so that `beamchat --help` starts at once.
_MODULES = ("chat.errors", "chat.results", "chat.bot")


def __getattr__(name: str) -> "Any":
    if name == "FixedMemoryCache":
        return import_module("beamchat.models.cache.for_transformers").FixedMemoryCache
    if name in __all__:
        for module in _MODULES:
            if found := getattr(import_module(f"beamchat.{module}"), name, None):
                return found
    raise AttributeError(f"module 'beamchat' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
