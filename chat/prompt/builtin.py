"""The templates that need no Jinja."""

from collections.abc import Iterator

from beamchat.chat.errors import ModelError
from beamchat.chat.prompt.messages import Message
from beamchat.models.tokenizer import Tokenizer

CHATML_MARKERS = ("<|im_start|>", "<|im_end|>")

Parts = Iterator[str | int]  # plain texts and markers' ids


class ChatML:
    name = "chatml"
    tags = think = None  # it is written for no model that reasons

    def __init__(self, tokenizer: Tokenizer) -> None:
        if missing := [marker for marker in CHATML_MARKERS if marker not in tokenizer.markers]:
            raise ModelError(
                f"{self.name} needs {' and '.join(missing)}, which the tokenizer lacks. "
                "Give --chat-template a Jinja file that suits the model, or use --raw."
            )
        self._start, self._end = (tokenizer.markers[marker] for marker in CHATML_MARKERS)

    def render(self, messages: list[Message], *, opening: bool, **_: object) -> Parts:
        """With `opening`, up to where the assistant's text begins."""
        for message in messages:
            yield from (self._start, f"{message['role']}\n{message['content']}", self._end, "\n")
        if opening:
            yield from (self._start, "assistant\n")


class CompactChatML(ChatML):
    """For small models trained from scratch, which have no tokens to spare for case or layout."""

    name = "chatml-compact"

    def __init__(self, tokenizer: Tokenizer) -> None:
        super().__init__(tokenizer)
        bos = tokenizer.markers.get("[BOS]", tokenizer.bos_id)
        if bos is None or bos not in tokenizer.markers.values():
            raise ModelError(f"{self.name} needs a [BOS] marker, which the tokenizer lacks.")
        self._bos = bos

    def render(self, messages: list[Message], *, opening: bool, **_: object) -> Parts:
        yield self._bos
        for message in messages:
            role = "model" if message["role"] == "assistant" else message["role"]
            text = message["content"].strip().lower() if role == "user" else message["content"]
            yield from (self._start, f"{role}\n{text}", self._end)
        if opening:
            yield from (self._start, "model\n")


BUILT_IN = {template.name: template for template in (ChatML, CompactChatML)}
