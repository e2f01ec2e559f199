"""A conversation, and the JSON that it is saved as."""

import json
from dataclasses import dataclass, field
from itertools import cycle
from typing import Any, Self

from beamchat.chat.prompt.attachments import Attachment, after_files, saved_files
from beamchat.chat.prompt.messages import Message

# Version 2 adds a message's "files", and 3 its "paths" and "passages". A conversation is written in
# the lowest that holds it.
FORMAT_VERSION = 3


@dataclass(frozen=True)
class Turn:
    message: str
    answer: str
    # How many of the oldest turns the model did not see. Not saved: it depends on the context.
    out_of_view: int = field(default=0, compare=False)
    files: tuple[Attachment, ...] = ()  # that came with the message
    paths: tuple[str, ...] = ()  # likewise, but they are searched; absolute
    passages: tuple[Attachment, ...] = ()  # found for this message, and shown for its answer alone


@dataclass(frozen=True)
class Conversation:
    system: str | None = None
    turns: tuple[Turn, ...] = ()
    model: str | None = None  # that gave the last answer
    # Fields that the user added to the file, such as a title, to be written back.
    extras: dict[Any, Any] = field(default_factory=dict, compare=False)

    @property
    def files(self) -> tuple[Attachment, ...]:
        return tuple(file for turn in self.turns for file in turn.files)

    @property
    def paths(self) -> tuple[str, ...]:
        return tuple(path for turn in self.turns for path in turn.paths)

    def messages(self, skip: int = 0, *, answered_only: bool = False) -> list[Message]:
        """The system prompt, and all but the first `skip` turns.

        With `answered_only`, earlier turns whose answer is empty are left out too. The files of
        any turn that is left out go with the next.
        """
        messages = self._system_messages()
        files: list[Attachment] = []
        for number, turn in enumerate(self.turns, start=1):
            files += (*turn.files, *(turn.passages if number == len(self.turns) else ()))
            if number > skip and (turn.answer or not answered_only or number == len(self.turns)):
                messages.append({"role": "user", "content": after_files(files, turn.message)})
                messages.append({"role": "assistant", "content": turn.answer})
                files = []
        return messages

    def to_json(self) -> bytes:
        messages = self._system_messages()
        for turn in self.turns:
            given = {
                "files": [file.to_dict() for file in turn.files],
                "paths": turn.paths,
                "passages": [passage.to_dict() for passage in turn.passages],
            }
            files = {key: held for key, held in given.items() if held}
            messages.append({"role": "user", "content": turn.message, **files})
            messages.append({"role": "assistant", "content": turn.answer})
        searched = any(turn.paths or turn.passages for turn in self.turns)
        version = 3 if searched else 2 if self.files else 1
        record = {"version": version, "model": self.model, "messages": messages, **self.extras}
        text = json.dumps(record, ensure_ascii=False, indent=2) + "\n"
        # Half a surrogate pair has no UTF-8, and its backslash form is JSON's own.
        return text.encode(errors="backslashreplace")

    @classmethod
    def from_json(cls, content: bytes) -> Self:
        """Raises ValueError, saying what is wrong with the content."""
        try:
            record = json.loads(content)
        except (ValueError, RecursionError):
            raise ValueError("it is not valid JSON") from None
        match record:
            case {"version": int(version)} if version > FORMAT_VERSION:
                raise ValueError("it was saved by a newer beamchat")
            case {"version": (1 | 2 | 3) as version, "messages": list(messages), **extras}:
                model = extras.pop("model", None)
            case _:
                raise ValueError('it has no "version" and "messages"')
        has_system = bool(messages) and _is_text(messages[0], "system")
        said = messages[has_system:]
        for place, (message, role) in enumerate(zip(said, cycle(["user", "assistant"]))):
            if not _is_text(message, role):
                raise ValueError(f"message {place + has_system + 1} is not the {role}'s text")
        if len(said) % 2:
            raise ValueError("its last message has no answer")
        turns = (_turn(said[i], said[i + 1], int(version)) for i in range(0, len(said), 2))
        system = messages[0]["content"] if has_system else None
        return cls(system, tuple(turns), model if isinstance(model, str) else None, extras)

    def _system_messages(self) -> list[Message]:
        return [] if self.system is None else [{"role": "system", "content": self.system}]


def _turn(message: Message, answer: Message, version: int) -> Turn:
    """With what came with the message. To an earlier version, those keys are the user's own."""
    given: dict[str, Any] = {}
    for key in ("files", "passages")[: version - 1]:
        given[key] = saved_files(message, key)
        if given[key] is None:
            raise ValueError(f'its "{key}" are not a list of objects with "name" and "text"')
    paths = message.get("paths", []) if version > 2 else []
    if not (isinstance(paths, list) and all(isinstance(path, str) and path for path in paths)):
        raise ValueError('its "paths" are not a list of texts')
    return Turn(message["content"], answer["content"], paths=tuple(paths), **given)


def _is_text(message: Any, role: str) -> bool:
    is_role = isinstance(message, dict) and message.get("role") == role
    return is_role and isinstance(message.get("content"), str)
