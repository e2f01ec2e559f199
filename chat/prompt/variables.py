"""What a user gives a chat template besides the messages."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from beamchat.chat.errors import UsageError

_RESERVED = ("messages", "add_generation_prompt")


@dataclass(frozen=True)
class Variables:
    values: Mapping[str, Any] = field(default_factory=dict)
    optional: bool = False  # they are meant for whichever model's template reads them
    date: str | None = None  # in ISO form, to stand for today

    def among(self, read: Collection[str], template: str) -> dict[str, Any]:
        """Those that a template reads. One that would do nothing is refused, unless optional."""
        for name in self.values:
            if name in _RESERVED:
                raise UsageError(f"--template-var can't set {name}.")
            if name not in read and not self.optional:
                raise UsageError(f"The chat template {template} has no variable {name!r}.")
        return {name: value for name, value in self.values.items() if name in read}

    def strftime(self, format: str) -> str:
        return (datetime.fromisoformat(self.date) if self.date else datetime.now()).strftime(format)
