"""The templates that need no Jinja."""

from collections.abc import Iterator
from typing import Protocol

from beamchat.chat.errors import ModelError
from beamchat.chat.prompt.messages import Message
from beamchat.chat.prompt.reasoning import Tags
from beamchat.models.tokenizer import Tokenizer

CHATML_MARKERS = ("<|im_start|>", "<|im_end|>")

Parts = Iterator[str | int]  # plain texts and markers' ids


class ChatTemplate(Protocol):
    tags: Tags | None  # if it is written for a model that reasons
    think: bool | None  # what the user's variables say about reasoning

    def render(
        self, messages: list[Message], *, opening: bool, think: bool | None, tools: object = None
    ) -> Parts:
        """With `opening`, up to where the assistant's text begins. The rest is passed on."""


class _Plain:
    tags: Tags | None = None
    think: bool | None = None


class ChatML(_Plain):
    name = "chatml"

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._start, self._end = _turn_markers(tokenizer, self.name)

    def render(
        self, messages: list[Message], *, opening: bool, think: bool | None, tools: object = None
    ) -> Parts:
        for message in messages:
            yield from (self._start, f"{message['role']}\n{message['content']}", self._end, "\n")
        if opening:
            yield from (self._start, "assistant\n")


class CompactChatML(_Plain):
    """For small models trained from scratch, which have no tokens to spare for case or layout."""

    name = "chatml-compact"

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._start, self._end = _turn_markers(tokenizer, self.name)
        bos = tokenizer.markers.get("[BOS]", tokenizer.bos_id)
        if bos is None or bos not in tokenizer.markers.values():
            raise ModelError(f"{self.name} needs a [BOS] marker, which the tokenizer lacks.")
        self._bos = bos

    def render(
        self, messages: list[Message], *, opening: bool, think: bool | None, tools: object = None
    ) -> Parts:
        yield self._bos
        for message in messages:
            role, text = message["role"], message["content"]
            if role == "user":
                text = text.strip().lower()
            yield from (
                self._start,
                f"{'model' if role == 'assistant' else role}\n{text}",
                self._end,
            )
        if opening:
            yield from (self._start, "model\n")


BUILT_IN: dict[str, type[ChatML | CompactChatML]] = {t.name: t for t in (ChatML, CompactChatML)}


def _turn_markers(tokenizer: Tokenizer, template: str) -> list[int]:
    if missing := [marker for marker in CHATML_MARKERS if marker not in tokenizer.markers]:
        raise ModelError(
            f"{template} needs {' and '.join(missing)}, which the tokenizer lacks. "
            "Give --chat-template a Jinja file that suits the model, or use --raw."
        )
    return [tokenizer.markers[marker] for marker in CHATML_MARKERS]
