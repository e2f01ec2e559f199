"""Puts files into a request, and says why if they don't fit the model's context."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from beamchat.chat.engine.request import BLANK, Request, answer_room
from beamchat.chat.errors import UsageError
from beamchat.chat.prompt.attachments import Attachment, after_files
from beamchat.chat.prompt.messages import PromptTooLong, last_from_user

if TYPE_CHECKING:
    from beamchat.chat.engine.engine import Engine

_COUNTED_CHARS = 200_000  # a longer text's tokens are estimated from so much of it


def with_files(request: Request, files: Sequence[Attachment]) -> Request:
    """The request with `files` before the user's last message, as what a quote comes from."""
    if not files:
        return request
    if not isinstance(request.prompt, list):
        raise UsageError("--file goes with a message, so not with raw text or token ids.")
    messages = list(request.prompt)
    if (last := last_from_user(messages)) is None:
        raise UsageError("--file goes with a message from the user, and there is none.")
    said = messages[last]["content"]
    messages[last] = {"role": "user", "content": after_files(files, said)}
    quotable = (*(file.text for file in files), *request.quotable)
    blanked = request.blanked or f"{BLANK}\n\n{said}".rstrip()
    return replace(request, prompt=messages, quotable=quotable, blanked=blanked)


def check_room(
    engine: "Engine", request: Request, files: Sequence[Attachment], remedy: str = ""
) -> None:
    """Refuse a request, which holds `files`, if they leave no room for an answer."""
    if not files or engine.context is None:
        return
    answer = answer_room(request.options)
    try:
        prompt = len(engine.prompt_ids(request))
    except PromptTooLong:  # far too long to be worth counting
        prompt = None
    if prompt is not None and prompt + answer <= engine.context:
        return
    sizes = [token_count(engine, file.text) for file in files]
    if prompt is None and sum(sizes) <= engine.context:
        return  # the rest of the prompt is to blame, as the engine will say
    excess = (prompt or sum(sizes)) + answer - engine.context
    about = "" if prompt else "about "
    listed = ", ".join(f"{f.name} has {about}{n:,}" for f, n in zip(files, sizes, strict=True))
    raise PromptTooLong(
        f"The prompt is {about}{excess:,} tokens too long: {listed} tokens, and the model's "
        f"context holds {engine.context:,}, with the message and {answer} for the answer.\n"
        "Give less text, use a model with a longer context, or let --kv-budget forget the middle."
        + (remedy and f" {remedy}")
    )


def token_count(engine: "Engine", text: str) -> int:
    counted = text[:_COUNTED_CHARS]
    return round(len(engine.prompter.tokenizer.encode(counted)) * len(text) / max(len(counted), 1))
