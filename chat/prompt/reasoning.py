"""Where a prompt leaves a model that reasons between <think> and </think> before it answers."""

from collections.abc import Iterable
from enum import Enum, auto

from beamchat.chat.prompt.messages import Message
from beamchat.models.tokenizer import Tokenizer

START_TAG, END_TAG = "<think>", "</think>"
SWITCHES = ("enable_thinking", "thinking")  # the variables by which templates turn it on and off


class Reasoning(Enum):
    NONE = auto()  # the answer comes next
    POSSIBLE = auto()  # the model may open a block
    OPEN = auto()  # the prompt has opened one


def after_prompt(parts: Iterable[str | int], tokenizer: Tokenizer) -> Reasoning:
    """Templates ask for reasoning with an open block, and rule it out with an empty one."""
    text = "".join(p if isinstance(p, str) else tokenizer.piece(p) for p in parts).rstrip()
    if text.endswith(START_TAG):
        return Reasoning.OPEN
    return Reasoning.NONE if text.endswith(END_TAG) else Reasoning.POSSIBLE


def after_text(written: str) -> Reasoning:
    """For an assistant's message that is to be continued."""
    is_open = written.lstrip().startswith(START_TAG) and END_TAG not in written
    return Reasoning.OPEN if is_open else Reasoning.NONE


def closing(tokenizer: Tokenizer) -> list[str | int]:
    return ["\n", tokenizer.markers.get(END_TAG, END_TAG), "\n\n"]


def set_apart(message: Message) -> Message:
    """An earlier answer with its reasoning in a field of its own, which a template may use."""
    reasoning, ended, answer = message["content"].partition(END_TAG)
    if message["role"] != "assistant" or not ended:
        return message
    reasoning = reasoning.lstrip().removeprefix(START_TAG).strip("\n")
    return {"reasoning_content": reasoning, **message, "content": answer.lstrip("\n")}
