"""Turns a chat or a raw text into the ids that a model sees, and knows which ids end an answer."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import Any

from beamchat.chat.errors import InputError, ModelError
from beamchat.chat.prompt.messages import Message, check_messages
from beamchat.chat.prompt.sources import choose_template
from beamchat.models.checkpoint.base import Checkpoint
from beamchat.models.tokenizer import Tokenizer

MAX_PROMPT_BYTES = 16 << 20

_ANSWER = "sample answer"
_SAMPLE = [
    {"role": "user", "content": "hi"},
    {"role": "assistant", "content": _ANSWER},
    {"role": "user", "content": "thanks"},
]


class Prompter:
    def __init__(
        self,
        tokenizer: Tokenizer,
        checkpoint: Checkpoint | None,
        template: str | None = None,
        variables: Mapping[str, Any] | None = None,
    ) -> None:
        """`template` is a template's name or a Jinja file."""
        self.tokenizer = tokenizer
        self.name, self._template = choose_template(
            tokenizer, checkpoint, template, variables or {}
        )
        ends = {tokenizer.eos_id, tokenizer.markers.get("[EOS]"), *self._ends_of_turns()}
        ends.update(checkpoint.end_ids() if checkpoint else ())
        self.end_ids = frozenset(id for id in ends if id is not None and 0 <= id < tokenizer.size)

    @cached_property
    def answer_strips_space(self) -> bool:
        """Whether an answer's first token brings a space that is not part of its text."""
        opened, answered = (
            b"".join(self.tokenizer.token_bytes[id] for id in self.tokenizer.encode_parts(parts))
            for parts in (self._sample(1), self._sample(2))
        )
        return answered.startswith(opened + b" ")

    def chat(self, messages: list[Message]) -> list[int]:
        """The conversation, up to where the assistant's next answer begins."""
        messages = check_messages(messages)
        _require_short(message["content"] for message in messages)
        ids = self.tokenizer.encode_parts(self._render(messages, opening=True))
        if not ids:
            raise InputError(f"The chat template {self.name} made an empty prompt.")
        return ids

    def raw(self, text: str) -> list[int]:
        """Text to continue. Markers are recognised, and BOS comes first if the model wants it."""
        _require_short([text])
        ids = self.tokenizer.encode_marked(text)
        bos = self.tokenizer.bos_id
        if ids and bos is not None and self.tokenizer.adds_bos and ids[0] != bos:
            ids.insert(0, bos)
        return ids

    def _render(self, messages: list[Message], *, opening: bool) -> list[str | int]:
        if self._template is None:
            raise ModelError(
                "The model has no chat template and no ChatML markers. "
                "Use --raw to continue text, or give --chat-template a Jinja file."
            )
        return list(self._template.render(messages, opening=opening))

    def _sample(self, length: int) -> list[str | int]:
        """The first messages of a made-up chat; nothing if there is no template, or it refuses."""
        with suppress(InputError):
            if self._template:
                return self._render(_SAMPLE[:length], opening=_SAMPLE[length - 1]["role"] == "user")
        return []

    def _ends_of_turns(self) -> Iterator[int]:
        """What the template puts right after an answer: the last one, or one that is replied to."""
        for length in (2, 3):
            for text, marker in pairwise(self._sample(length)):
                if isinstance(marker, int) and str(text).rstrip().endswith(_ANSWER):
                    yield marker


def _require_short(texts: Iterable[str]) -> None:
    size = sum(len(text.encode(errors="surrogatepass")) for text in texts)
    if size > MAX_PROMPT_BYTES:
        raise InputError(
            f"The prompt has {size:,} bytes; the limit is {MAX_PROMPT_BYTES:,}. Shorten it."
        )
