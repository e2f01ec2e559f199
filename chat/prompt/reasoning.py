"""The tags between which models reason before they answer, and where a prompt leaves a model."""

import re
from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

from beamchat.chat.prompt.messages import Message
from beamchat.models.tokenizer import Tokenizer

SWITCHES = ("enable_thinking", "thinking")  # the variables by which templates turn it on and off


class Tags(NamedTuple):
    start: str
    end: str
    # Where reasoning and answer are messages of their own, what leads from `end` to the answer.
    # Such a model must name a channel first, so the prompt always opens the block.
    header: str = ""

    @property
    def tokens(self) -> list[str]:
        """The parts that a vocabulary would have a token for."""
        return re.findall(r"<.+?>|\[.+?]", self.start + self.end)


THINK = Tags("<think>", "</think>")
_KNOWN = (
    THINK,
    Tags("[THINK]", "[/THINK]"),  # Mistral's
    Tags("<|channel>thought", "<channel|>"),  # Gemma 4's
    Tags(  # gpt-oss's
        "<|channel|>analysis<|message|>", "<|end|>", "<|start|>assistant<|channel|>final<|message|>"
    ),
)


class Reasoning(Enum):
    NONE = auto()  # the answer comes next
    POSSIBLE = auto()  # the model may open a block
    OPEN = auto()  # the prompt has opened one


def tags_of_template(source: str) -> Tags | None:
    return next((t for t in _KNOWN if t.start in source or (t.header or t.end) in source), None)


def tags_of_vocabulary(tokenizer: Tokenizer) -> Tags | None:
    return next((tags for tags in _KNOWN if None not in map(tokenizer.find, tags.tokens)), None)


def after_prompt(parts: Iterable[str | int], tags: Tags, tokenizer: Tokenizer) -> Reasoning:
    """Templates ask for reasoning with an open block, and rule it out with an empty one."""
    text = "".join(p if isinstance(p, str) else tokenizer.piece(p) for p in parts).rstrip()
    if text.endswith(tags.start):
        return Reasoning.OPEN
    return Reasoning.NONE if text.endswith(tags.header or tags.end) else Reasoning.POSSIBLE


def after_text(written: str, tags: Tags) -> Reasoning:
    """For an assistant's message that is to be continued."""
    is_open = written.lstrip().startswith(tags.start) and tags.end not in written
    return Reasoning.OPEN if is_open else Reasoning.NONE


def closing(tags: Tags) -> str:
    return tags.end + tags.header if tags.header else f"\n{tags.end}\n\n"


def marked(text: str, tokenizer: Tokenizer) -> list[str | int]:
    """A text of ours, as a prompt's parts."""
    return [p if isinstance(p, str) else p.id for p in tokenizer.marker_finder.split(text)]


def set_apart(message: Message, tags: Tags) -> Message:
    """An earlier answer with its reasoning in a field of its own, which a template may use."""
    reasoning, ended, answer = message["content"].partition(tags.end + tags.header)
    if message["role"] != "assistant" or not ended:
        return message
    reasoning = reasoning.lstrip().removeprefix(tags.start).strip("\n")
    return {"reasoning_content": reasoning, **message, "content": answer.lstrip("\n")}
