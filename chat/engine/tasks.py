"""Turns a request into what a search works on: token ids, and options that fit the context."""

import dataclasses
from dataclasses import dataclass

from beamchat.chat.engine.request import BLANK, Request
from beamchat.chat.errors import InputError, UsageError
from beamchat.chat.prompt.messages import Message, with_system
from beamchat.chat.prompt.prompter import Prompter
from beamchat.chat.search import Task
from beamchat.models.cache.cache import shared_length
from beamchat.models.cache.window import FIRST_TOKENS


@dataclass(frozen=True)
class Tasks:
    prompter: Prompter
    system: str | None
    context: int | None = None  # None where any length will do
    vocabulary: int | None = None

    def prompt_ids(self, request: Request) -> list[int]:
        match request.prompt:
            case str(text):
                return self.prompter.raw(text)
            case tuple(ids):
                return list(ids)
            case messages:
                return self.prompter.chat(with_system(messages, self.system))

    def task(self, request: Request) -> Task:
        ids, options = self.prompt_ids(request), request.options
        if not ids:
            raise InputError("The prompt is empty.")
        if self.vocabulary and not 0 <= min(ids) <= max(ids) < self.vocabulary:
            raise InputError(f"The prompt has a token outside the model's {self.vocabulary} ids.")
        if self.context:
            room, least = self.context - len(ids), max(options.min_new_tokens, 1)
            if room < least:
                raise InputError(
                    f"The prompt has {len(ids):,} tokens and the answer needs at least {least}, "
                    f"but the model's context holds {self.context:,}.\n"
                    "Shorten the prompt or, for a checkpoint, let --kv-budget forget its middle."
                )
            options = dataclasses.replace(options, max_new_tokens=min(options.max_new_tokens, room))
        return Task(
            options=options,
            prompt_ids=ids,
            end_ids=self.prompter.end_ids,
            tokenizer=self.prompter.tokenizer,
            strip_space=isinstance(request.prompt, list) and self.prompter.answer_strips_space,
            quotable=request.quotable or _users_text(request),
        )

    def blanked(self, request: Request) -> Request:
        """The same request with nothing in the place of its input."""
        if not isinstance(request.prompt, list):
            raise UsageError("--calibrate needs a chat prompt: raw text has no input to leave out.")
        messages = list(request.prompt)
        last = max((i for i, m in enumerate(messages) if m["role"] == "user"), default=None)
        if last is None:
            raise InputError("--calibrate needs a message from the user.")
        messages[last] = _user(request.blanked or BLANK)
        return Request(messages, request.options)

    def opening(self, request: Request) -> int:
        """How many of the prompt's first tokens a budget keeps: the system prompt's, if any."""
        if not isinstance(request.prompt, list):
            return FIRST_TOKENS
        system = [message for message in request.prompt[:1] if message["role"] == "system"]
        # Whatever two different chats start with is the system prompt, or the template's own.
        chats = (Request([*system, _user(text)], request.options) for text in ("a", "1"))
        return max(FIRST_TOKENS, shared_length(*map(self.prompt_ids, chats)))


def _user(text: str) -> Message:
    return {"role": "user", "content": text}


def _users_text(request: Request) -> tuple[str, ...]:
    if isinstance(request.prompt, list):
        return tuple(m["content"] for m in request.prompt if m["role"] == "user")
    return (request.prompt,) if isinstance(request.prompt, str) else ()
