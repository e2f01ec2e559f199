"""Turns a request into what a search works on: token ids, and options that fit the context."""

import dataclasses
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from beamchat.chat.engine.request import BLANK, Request, answer_room
from beamchat.chat.errors import InputError, UsageError
from beamchat.chat.options.declarations import SearchOptions
from beamchat.chat.prompt.attachments import texts_of_files
from beamchat.chat.prompt.limits import beyond_context
from beamchat.chat.prompt.messages import Message, PromptTooLong, last_from_user, with_system
from beamchat.chat.prompt.prompter import ChatPrompt, Prompter
from beamchat.chat.prompt.reasoning import Reasoning
from beamchat.chat.search.candidates.conclusion import tokens_to_state
from beamchat.chat.search.protocol import Calling, ReasoningBlock, Task
from beamchat.models.cache.cache import shared_length
from beamchat.models.cache.window import FIRST_TOKENS


@dataclass(frozen=True)
class Tasks:
    prompter: Prompter
    system: str | None
    context: int | None = None  # None where any length will do
    vocabulary: int | None = None

    def prompt_ids(self, request: Request) -> list[int]:
        return (self._with_schema(request) or self._prompt(request)).ids

    def task(self, request: Request) -> Task:
        shown = self._with_schema(request)
        (ids, reasoning), options = shown or self._prompt(request), request.options
        if not ids:
            raise InputError("The prompt is empty.")
        if self.vocabulary and not 0 <= min(ids) <= max(ids) < self.vocabulary:
            raise InputError(f"The prompt has a token outside the model's {self.vocabulary} ids.")
        if request.score_from is not None and not 1 <= request.score_from <= len(ids):
            raise UsageError(f"A prompt's scores start at a position from 1 to {len(ids):,}.")
        if request.prompt_only or request.declined:
            options = SearchOptions(beams=1, max_new_tokens=0, logprobs=options.logprobs)
        if self.context:
            spare = tokens_to_state(options, self.prompter.tokenizer)
            room = self.context - len(ids) - spare
            least = 0 if request.prompt_only else max(options.min_new_tokens, 1)
            if room < least:
                size = f"{len(ids):,} tokens and the answer needs at least {least + spare}"
                raise beyond_context(size, self.context)
            options = dataclasses.replace(options, max_new_tokens=min(options.max_new_tokens, room))
        block = self._reasoning_block(request, reasoning)
        chat = request.prompt if isinstance(request.prompt, list) else []
        begun = request.continue_answer and chat[-1]["content"]
        return Task(
            options=options,
            prompt_ids=ids,
            end_ids=self.prompter.end_ids,
            suppressed_ids=self.prompter.suppressed_ids,
            tokenizer=self.prompter.tokenizer,
            strip_space=bool(chat) and not begun and self.prompter.answer_strips_space,
            quotable=request.quotable or _users_text(request),
            avoid=request.avoid,
            text_cost=request.text_cost,
            row=request.row,
            begins_turn=bool(chat) and not request.continue_answer,
            reasoning=block,
            allow_unfinished=request.allow_unfinished,
            notices=tuple(_notices(request, block, bool(shown))),
            calling=Calling(self.prompter.dialect.syntax, request.tools) if request.tools else None,
        )

    def blanked(self, request: Request) -> Request:
        """The same request with nothing in the place of its input."""
        if not isinstance(request.prompt, list):
            raise UsageError("--calibrate needs a chat prompt: raw text has no input to leave out.")
        messages = list(request.prompt)
        if (last := last_from_user(messages)) is None:
            raise InputError("--calibrate needs a message from the user.")
        messages[last] = _user(request.blanked or BLANK)
        return Request(messages, request.options, continue_answer=request.continue_answer)

    def opening(self, request: Request) -> int:
        """How many of the prompt's first tokens a budget keeps: the system prompt's, if any."""
        if not isinstance(request.prompt, list):
            return request.opening or FIRST_TOKENS
        system = [message for message in request.prompt[:1] if message["role"] == "system"]
        # Whatever two different chats start with is the system prompt, or the template's own.
        bare = Request("", request.options, tools=request.tools)
        chats = (dataclasses.replace(bare, prompt=[*system, _user(text)]) for text in ("a", "1"))
        return max(FIRST_TOKENS, shared_length(*map(self.prompt_ids, chats)))

    def _with_schema(self, request: Request) -> ChatPrompt | None:
        """The prompt with the schema in it, unless the model is not to see that or has no room."""
        if (messages := _showing_schema(request)) is None:
            return None
        options = request.options
        showing = dataclasses.replace(request, prompt=messages)
        if options.show_schema or not self.context:
            return self._prompt(showing)
        with suppress(PromptTooLong):
            made = self._prompt(showing)
            if len(made.ids) + answer_room(options) <= self.context:
                return made
        return None

    def _prompt(self, request: Request) -> ChatPrompt:
        prompt, options = request.prompt, request.options
        if options.code and request.continue_answer:
            raise UsageError("--code begins the answer itself, so not with --continue-answer.")
        if request.tools and (options.judged or options.calibrate):
            judge = "--vote" if options.vote else "--check" if options.check else "--calibrate"
            raise UsageError(f'{judge} judges texts, so it can\'t be combined with "tools".')
        if not isinstance(prompt, list):
            for flag, given in (
                ('"tools"', request.tools is not None),
                ("--continue-answer", request.continue_answer),
                ("--code", options.code),
                ("--show-schema", options.show_schema),
                ("--think", options.think),
                ("--think-budget", options.think_budget is not None),
            ):
                if given:
                    raise UsageError(f"{flag} is for chats: raw text is continued as it is.")
            ids = self.prompter.raw(prompt, self.context) if isinstance(prompt, str) else prompt
            return ChatPrompt(list(ids), Reasoning.NONE)
        ignored = request.ignore_reasoning and (options.think, options.think_budget) == (None, None)
        made = self.prompter.prompt(
            with_system(prompt, self.system),
            think=None if ignored else self._think(request),
            continuing=request.continue_answer,
            context=self.context,
            tools=request.tools.shown if request.tools else (),
        )
        return ChatPrompt(made.ids, Reasoning.NONE) if ignored else made

    def _think(self, request: Request) -> bool | None:
        """Whether the model is asked to reason. None leaves it to its template."""
        options = request.options
        think = self.prompter.think if options.think is None else options.think
        if think and not self.prompter.reasons:
            raise UsageError(
                "--think needs a model that reasons, and the chat template "
                f"{self.prompter.name} has neither <think> nor enable_thinking."
            )
        if think and options.calibrate:
            raise UsageError("--calibrate scores the choices with no reasoning: add --no-think.")
        return False if think is None and (options.constrained or _must_call(request)) else think

    def _reasoning_block(self, request: Request, reasoning: Reasoning) -> ReasoningBlock | None:
        options, tags, tokenizer = request.options, self.prompter.tags, self.prompter.tokenizer
        if reasoning is Reasoning.NONE or not tags:
            if options.think:
                raise UsageError(
                    "--think can't be honoured: the prompt ends where reasoning is over, as it "
                    "does after /no_think in a system prompt, or with --continue-answer."
                )
            return None
        return ReasoningBlock(
            start=tags.start,
            end=tags.end,
            markers=tuple((t, tokenizer.markers[t]) for t in tags.tokens if t in tokenizer.markers),
            opened=reasoning is Reasoning.OPEN,
            # A model that opens a block when told not to has it closed at once.
            budget=0 if self._think(request) is False else options.think_budget,
            header=tuple(tokenizer.encode_marked(tags.header)),
        )


def _showing_schema(request: Request) -> list[Message] | None:
    schema, messages = request.options.json_schema, request.prompt
    if schema is None or request.options.show_schema is False or not isinstance(messages, list):
        return None
    if (last := last_from_user(messages)) is None or _must_call(request):
        return None
    asking = "Answer in JSON."
    if schema.keys() - {"type"}:  # a model would copy a schema that says no more
        asking = f"Answer in JSON that fits this schema:\n{json.dumps(schema, ensure_ascii=False)}"
    if request.tools:
        asking = f"Call any tools that you need first. Then {asking[0].lower()}{asking[1:]}"
    asked = _user(f"{messages[last]['content']}\n\n{asking}")
    return [*messages[:last], asked, *messages[last + 1 :]]


def _notices(request: Request, block: ReasoningBlock | None, shown: bool) -> Iterator[str]:
    if not shown and _showing_schema(request):
        yield "The model is not shown the schema, which would not fit in its context."
    if not isinstance(request.prompt, list):
        if request.options.think is False:
            yield "--no-think has no effect on raw text."
        return
    if request.prompt[-1]["role"] == "assistant" and not request.continue_answer:
        yield (
            "The last message is the assistant's, and this answer is a new turn after it. "
            "--continue-answer carries that message on instead."
        )
    if request.options.think_budget and not (block and block.budget):
        yield "--think-budget has no effect: the model does not reason here. See --think."


def _must_call(request: Request) -> bool:
    return bool(request.tools and request.tools.required)


def _user(text: str) -> Message:
    return {"role": "user", "content": text}


def _users_text(request: Request) -> tuple[str, ...]:
    if isinstance(request.prompt, list):
        said = tuple(m["content"] for m in request.prompt if m["role"] == "user")
        return tuple(text for message in said for text in texts_of_files(message)) or said
    return (request.prompt,) if isinstance(request.prompt, str) else ()
