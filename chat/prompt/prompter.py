"""Turns a chat or a raw text into the ids that a model sees, and knows which ids end an answer."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self

from beamchat.chat.errors import InputError, ModelError, UsageError
from beamchat.chat.options.declarations import ModelOptions
from beamchat.chat.prompt import reasoning
from beamchat.chat.prompt.limits import require_room, require_short
from beamchat.chat.prompt.messages import Message, check_messages
from beamchat.chat.prompt.reasoning import Reasoning
from beamchat.chat.prompt.sources import choose_template
from beamchat.chat.prompt.variables import Variables
from beamchat.chat.tools.dialect import ToolDialect
from beamchat.chat.tools.offer import Tool
from beamchat.models.checkpoint.base import Checkpoint
from beamchat.models.tokenizer import Tokenizer

_CUT_HERE = "beamchatcontinueshere"  # lower-case letters, which no filter alters
_ANSWER = "sample answer"
_SAMPLE = [
    {"role": "user", "content": "hi"},
    {"role": "assistant", "content": _ANSWER},
    {"role": "user", "content": "thanks"},
]


class ChatPrompt(NamedTuple):
    ids: list[int]
    reasoning: Reasoning


class Prompter:
    def __init__(
        self,
        tokenizer: Tokenizer,
        checkpoint: Checkpoint | None,
        template: str | None = None,
        variables: Mapping[str, Any] | None = None,
        *,
        optional_variables: bool = False,
        date: str | None = None,
    ) -> None:
        """`template` is a template's name or a Jinja file."""
        self.tokenizer = tokenizer
        self.notices: list[str] = []  # about the template's file
        given = Variables(variables or {}, optional_variables, date)
        self.name, self._template = choose_template(
            tokenizer, checkpoint, template, given, self.notices.append
        )
        tags = self._template.tags if self._template else None
        self.reasons = tags is not None
        self.think = self._template.think if self._template else None  # as `variables` have it
        # A model may reason under any template, and its vocabulary is then the only sign.
        self.tags = tags or reasoning.tags_of_vocabulary(tokenizer)
        self.takes_tools = not (self.tags and self.tags.header)  # gpt-oss has a channel for calls
        self._chats_need_bos = bool(checkpoint and checkpoint.chats_need_bos)
        ends = {tokenizer.eos_id, tokenizer.markers.get("[EOS]"), *self._ends_of_turns()}
        if checkpoint:
            ends.update(checkpoint.end_ids(), map(tokenizer.markers.get, checkpoint.end_markers))
        self.end_ids = frozenset(id for id in ends if id is not None and 0 <= id < tokenizer.size)
        suppressed = checkpoint.suppressed_ids() if checkpoint else set()
        self.suppressed_ids = tuple(id for id in suppressed if id >= 0)

    @classmethod
    def of(cls, tokenizer: Tokenizer, checkpoint: Checkpoint | None, options: ModelOptions) -> Self:
        return cls(
            tokenizer,
            checkpoint,
            options.chat_template,
            options.template_var,
            optional_variables=options.template_var_optional,
            date=options.date,
        )

    @cached_property
    def answer_strips_space(self) -> bool:
        """Whether an answer's first token brings a space that is not part of its text."""
        opened, answered = (
            b"".join(self.tokenizer.token_bytes[id] for id in self.tokenizer.encode_parts(parts))
            for parts in (self._sample(1), self._sample(2))
        )
        return answered.startswith(opened + b" ")

    @cached_property
    def dialect(self) -> ToolDialect:
        def render(messages: list[Message], tools: object) -> list[str | int]:
            return self._render(messages, opening=False, tools=tools)

        return ToolDialect(render, self.tokenizer, self.end_ids)

    def chat(self, messages: list[Message]) -> list[int]:
        """The conversation, up to where the assistant's next answer begins."""
        return self.prompt(messages).ids

    def prompt(
        self,
        messages: list[Message],
        *,
        think: bool | None = None,
        continuing: bool = False,
        context: int | None = None,
        tools: Sequence[Tool] = (),
    ) -> ChatPrompt:
        """With `continuing`, the prompt ends inside the last message, which is the assistant's."""
        messages = check_messages(messages)
        texts = [str(text) for m in messages for key, text in m.items() if key != "role"]
        texts += (tool.description + tool.parameters for tool in tools)
        require_short(texts)
        if continuing and "tool_calls" in messages[-1]:
            raise UsageError("--continue-answer can't carry on a message that calls a tool.")
        shown, encode = None, self.tokenizer.encode_parts
        if tools or any(m["role"] == "tool" or "tool_calls" in m for m in messages):
            if not self.takes_tools:
                raise UsageError("Tools don't work with gpt-oss's kind of chat template.")
            require_room(texts, self.tokenizer.encode, context)  # adapting them takes a while
            (messages, shown), encode = self.dialect.adapted(messages, tools), self.dialect.encode
        tags = self.tags
        if tags and self.reasons and tags.end in self.tokenizer.markers:
            # A template that looks for a marker in a message's text would not find it.
            messages[:-1] = (reasoning.set_apart(message, tags) for message in messages[:-1])
        if continuing:
            parts = self._render_unfinished(messages, think, shown)
        else:
            parts = self._render(messages, opening=True, think=think, tools=shown)
        if not tags:
            state = Reasoning.NONE
        elif continuing and messages[-1]["content"].strip():
            state = reasoning.after_text(messages[-1]["content"], tags)
        else:
            state = reasoning.after_prompt(parts, tags, self.tokenizer)
        if tags and tags.header and state is Reasoning.POSSIBLE:
            parts, state = parts + reasoning.marked(tags.start, self.tokenizer), Reasoning.OPEN
        if tags and state is Reasoning.OPEN and think is False:
            parts += reasoning.marked(reasoning.closing(tags), self.tokenizer)
            state = Reasoning.NONE
        require_room((p for p in parts if isinstance(p, str)), self.tokenizer.encode, context)
        if not (ids := encode(parts)):
            raise InputError(f"The chat template {self.name} made an empty prompt.")
        return ChatPrompt(self._with_bos(ids) if self._chats_need_bos else ids, state)

    def raw(self, text: str, context: int | None = None) -> list[int]:
        """Text to continue. Markers are recognised, and BOS comes first if the model wants it."""
        require_short([text])
        require_room([text], self.tokenizer.encode_marked, context)
        return self._with_bos(self.tokenizer.encode_marked(text))

    def _with_bos(self, ids: list[int]) -> list[int]:
        bos = self.tokenizer.bos_id
        if ids and bos is not None and self.tokenizer.adds_bos and ids[0] != bos:
            ids.insert(0, bos)
        return ids

    def _render(
        self,
        messages: list[Message],
        *,
        opening: bool,
        think: bool | None = None,
        tools: object = None,
    ) -> list[str | int]:
        if self._template is None:
            raise ModelError(
                "The model has no chat template and no ChatML markers. "
                "Use --raw to continue text, or give --chat-template a Jinja file."
            )
        return list(self._template.render(messages, opening=opening, think=think, tools=tools))

    def _render_unfinished(
        self, messages: list[Message], think: bool | None, tools: object
    ) -> list[str | int]:
        """The conversation, cut where the template has put the end of its last message."""
        *earlier, last = messages
        if last["role"] != "assistant":
            raise UsageError("--continue-answer needs --messages that end with the assistant's.")
        marked = last | {"content": f"{last['content']}{_CUT_HERE} "}
        parts = self._render([*earlier, marked], opening=False, think=think, tools=tools)
        while parts:
            text, found, rest = str(parts.pop()).rpartition(_CUT_HERE)
            if found:  # a template that trims the space after it would trim the message too
                return [*parts, text if rest.startswith(" ") else text.rstrip()]
        raise InputError(
            f"The chat template {self.name} leaves out the end of the last message, "
            "so --continue-answer can't carry it on."
        )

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
