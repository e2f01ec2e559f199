"""The Python API. What only examples, labels and fields need is imported when they are used."""

import dataclasses
import functools
import logging
import os
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any, Literal, Self, overload

from beamchat.chat.engine.files import WithFiles
from beamchat.chat.engine.loading import load_engine
from beamchat.chat.engine.request import Request
from beamchat.chat.errors import BeamchatError, InputError, UsageError
from beamchat.chat.options.declarations import (
    EXAMPLE_OPTIONS,
    MODEL_OPTIONS,
    ExampleOptions,
    ModelOptions,
    SearchOptions,
)
from beamchat.chat.options.kinds import PATH, PATHS, SWITCH, Option, integer, options_of
from beamchat.chat.options.passages import PASSAGE_OPTIONS, PassageOptions
from beamchat.chat.options.sources import read_files
from beamchat.chat.passages.library import Library
from beamchat.chat.prompt.messages import check_messages, with_system
from beamchat.chat.results import Labelled, Progress, Result
from beamchat.chat.tools.offer import TOOL_FIELDS, read_tools

if TYPE_CHECKING:
    from torch import nn

    from beamchat.chat.batch.verb import Answerer

# One message from the user, an OpenAI-style message list, or a tuple of token ids.
Prompt = str | Sequence[Mapping[str, Any]] | tuple[int, ...]
# Names, each perhaps followed by a colon and what it covers; or those by name.
Described = Sequence[str] | Mapping[str, str]
# A file, or the rows themselves: dicts, or pairs of a text and its answer.
SolvedRows = str | os.PathLike[str] | Iterable[Mapping[str, Any] | tuple[str, Any]]
Files = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_notify = logging.getLogger("beamchat").warning
_NOT_SEARCH = {*EXAMPLE_OPTIONS, *PASSAGE_OPTIONS, *TOOL_FIELDS}
_BATCH_SIZE = Option("batch_size", None, integer(1), "", None)
_SYSTEM = MODEL_OPTIONS["system"]
_FILE = Option("file", None, PATHS, "", None)
_RETURN_ERRORS = Option("return_errors", False, SWITCH, "", None)
_PROMPT_CACHE = Option("prompt_cache", None, PATH, "", None)


class Chatbot:
    """A model that answers by beam search: a checkpoint, from `load`, or your own module.

    Keyword `options` are the command line's, with underscores: `beams=8`, `stop=["\\n"]`.
    Calls may come from several threads. A checkpoint reuses what it has read of earlier prompts.
    """

    def __init__(
        self, module: "nn.Module", tokenizer_file: str | os.PathLike[str], **options: Any
    ) -> None:
        """Chat with your own torch module and its SentencePiece model.

        The module has `context`, `init_cache(rows, length)`, `prefill(tokens, cache)` and
        `decode_step(tokens, position, cache)`: see docs/python/own-model.md. It is used, not
        copied. `options` are `system`, `chat_template`, `template_var` and `date`.
        """
        from beamchat.chat.engine.custom import custom_engine  # imports torch

        try:
            path = PATH.parse(tokenizer_file)
        except ValueError:
            raise UsageError("tokenizer_file needs the path of a SentencePiece model.") from None
        self._engine = custom_engine(module, path, options)

    @classmethod
    def load(cls, model: str | os.PathLike[str] = ModelOptions.model, **options: Any) -> Self:
        """Load an alias, a hub id, a folder, a GGUF file or ollama:NAME, with model `options`."""
        bot = cls.__new__(cls)
        bot._engine = load_engine(ModelOptions.of({"model": model, **options}), _notify)
        return bot

    def generate(
        self,
        prompt: Prompt,
        *,
        system: str | None = None,
        file: Files = (),
        raw: bool = False,
        prompt_cache: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> Result:
        """Search for an answer. With `raw`, the prompt is text to continue, with no template.

        `system` takes the place of the bot's system prompt, and of a message list's. The text of
        each `file` goes before the user's last message or, if that is too long, its best passages.
        `tools`, `tool_choice` and `parallel_tool_calls` are as in OpenAI's API.
        """
        request = self._requester(raw, system, file, options, prompt_cache)(prompt)
        return self._engine.answer(request)

    def stream(
        self,
        prompt: Prompt,
        *,
        system: str | None = None,
        file: Files = (),
        raw: bool = False,
        prompt_cache: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> Generator[str, None, None]:
        """The best answer's text, piece by piece as it settles. Closing it stops the search."""
        request = self._requester(raw, system, file, options, prompt_cache)(prompt)
        if request.options.logprobs is not None:
            raise UsageError("stream() gives only text: for logprobs, use generate().")
        if request.tools:
            raise UsageError("stream() gives only text: for tool calls, use generate().")
        return self._pieces(request)

    @overload
    def batch(
        self,
        prompts: Iterable[Prompt],
        *,
        return_errors: Literal[False] = False,
        **options: Any,
    ) -> Generator[Result, None, None]: ...

    @overload
    def batch(
        self, prompts: Iterable[Prompt], *, return_errors: bool, **options: Any
    ) -> Generator[Result | BeamchatError, None, None]: ...

    def batch(
        self,
        prompts: Iterable[Prompt],
        *,
        system: str | None = None,
        file: Files = (),
        raw: bool = False,
        batch_size: int | None = None,
        return_errors: bool = False,
        **options: Any,
    ) -> Generator[Result | BeamchatError, None, None]:
        """A result for each prompt, lazily and in order.

        A prompt that fails raises in its turn or, with `return_errors`, has its error in its place.
        """
        if isinstance(prompts, str) or not isinstance(prompts, Iterable):
            raise UsageError("batch() takes several prompts; for one, use generate().")
        request, model = self._requester(raw, system, file, options), self._model(batch_size)
        if _RETURN_ERRORS.parse(return_errors):
            from beamchat.chat.batch.verb import with_errors

            return with_errors(prompts, request, model)
        return _raising(map(request, prompts), model)

    def label(
        self,
        texts: Iterable[str],
        labels: Described | None = None,
        examples: SolvedRows | None = None,
        *,
        min_probability: float = 0.0,
        batch_size: int | None = None,
        **options: Any,
    ) -> Generator[Labelled, None, None]:
        """A label for each text, lazily and in order. `options` are those about examples."""
        from beamchat.chat.verbs.examples import answered_examples
        from beamchat.chat.verbs.label.labeller import Labeller
        from beamchat.chat.verbs.settings import LabelSettings

        chosen = ExampleOptions.of({"examples": examples, **options})
        known = options_of(LabelSettings)
        named = () if labels is None else known["label"].parse(labels)
        least = known["min_probability"].parse(min_probability)
        solved, system = answered_examples(chosen, _notify), self._engine.options.system
        labeller = Labeller(named, solved, chosen, _notify, system, least)
        model = self._model(batch_size)
        outcomes = _raising(_texts(texts), lambda asked: labeller.answerer(lambda: model)(asked))
        return (Labelled(**values) for values in outcomes)

    def extract(
        self,
        texts: Iterable[str],
        fields: Described | None = None,
        examples: SolvedRows | None = None,
        *,
        batch_size: int | None = None,
        **options: Any,
    ) -> Generator[dict[str, Any], None, None]:
        """The fields of each text, lazily and in order; None for one that it lacks.

        `options` are those about examples, and `json_schema`, `beams` and `max_new_tokens`.
        """
        from beamchat.chat.verbs.extract.extractor import SEARCH, Extractor
        from beamchat.chat.verbs.settings import ExtractSettings

        search = read_files({n: options.pop(n) for n in SEARCH if n in options}, _notify)
        chosen = ExampleOptions.of({"examples": examples, **options})
        named = () if fields is None else options_of(ExtractSettings)["field"].parse(fields)
        extractor = Extractor(named, search, chosen, _notify, self._engine.options.system)
        model = self._model(batch_size)
        return _raising(_texts(texts), lambda asked: extractor.answerer(lambda: model)(asked))

    def tokenize(
        self,
        prompt: Prompt,
        *,
        system: str | None = None,
        file: Files = (),
        raw: bool = False,
        tools: Sequence[Mapping[str, Any]] = (),
    ) -> list[int]:
        """The ids that the model reads for this prompt, up to where its answer begins."""
        request = self._requester(raw, system, file, {"tools": tools}, counting=True)(prompt)
        return self._engine.prompt_ids(request)

    def _requester(
        self,
        raw: bool,
        system: object,
        file: object,
        options: Mapping[str, Any],
        cache: object = None,
        *,
        counting: bool = False,
    ) -> Callable[[Prompt], Request]:
        """Checks and reads, once, all that a call's prompts share. A file's tokens can be counted
        even if they don't fit."""
        chosen = ExampleOptions.of({n: options[n] for n in options.keys() & EXAMPLE_OPTIONS})
        named = {name: value for name, value in options.items() if name not in _NOT_SEARCH}
        search = SearchOptions.of(read_files(named, _notify))
        given, library = _SYSTEM.parse(system), _library(file, options)
        complete: Callable[[Request], Request] = _unchanged
        if chosen.examples is not None:
            from beamchat.chat.verbs.examples import Examples, answered_examples

            complete = Examples(answered_examples(chosen, _notify), chosen, _notify).shown
        if library:
            tasks = self._engine.tasks
            if counting and library.all_named:
                tasks = dataclasses.replace(tasks, context=None)
            complete = WithFiles(library, tasks, complete)
        tools, kept_in = read_tools(*map(options.get, TOOL_FIELDS)), _PROMPT_CACHE.parse(cache)
        return lambda prompt: complete(
            Request(_checked(prompt, raw, given), search, prompt_cache=kept_in, tools=tools)
        )

    def _pieces(self, request: Request) -> Generator[str, None, None]:
        with closing(self._engine.events(request)) as events:
            for event in events:
                if isinstance(event, Progress) and event.settled:
                    yield event.settled

    def _model(self, batch_size: int | None) -> "Answerer":
        return functools.partial(self._engine.results, batch_size=_BATCH_SIZE.parse(batch_size))


def _raising(requests: Iterable[Request], answerer: "Answerer") -> Generator[Any, None, None]:
    """Each request's outcome, but that an error is raised in its turn."""
    malformed: list[BeamchatError] = []  # ends the requests; those before it are answered

    def sound() -> Generator[Request, None, None]:
        try:
            yield from requests
        except BeamchatError as error:
            malformed.append(error)

    with closing(answerer(sound())) as outcomes:
        for outcome in outcomes:
            if isinstance(outcome, BeamchatError):
                raise outcome
            yield outcome
    if malformed:
        raise malformed[0]


def _library(file: object, options: Mapping[str, Any]) -> Library | None:
    named = {name: options[name] for name in options.keys() & PASSAGE_OPTIONS}
    if paths := _FILE.parse(file):
        return Library(paths, PassageOptions.of(named), _notify)
    for name in named:
        raise UsageError(f"{name}= is about file=, and there is none.")
    return None


def _unchanged(request: Request) -> Request:
    return request


def _texts(texts: Iterable[str]) -> Iterable[Request]:
    if isinstance(texts, str) or not isinstance(texts, Iterable):
        raise UsageError("Give several texts, or one in a list.")

    def request(text: object) -> Request:
        if not isinstance(text, str) or not text.strip():
            raise InputError(f"Each text is a string that is not empty, unlike {text!r:.60}.")
        return Request([{"role": "user", "content": text}], SearchOptions())

    return map(request, texts)


def _checked(prompt: Any, raw: bool, system: str | None) -> Any:
    """The prompt as a request has it."""
    if isinstance(prompt, str):
        prompt = prompt if raw else [{"role": "user", "content": prompt}]
    elif not (isinstance(prompt, tuple) and all(type(item) is int for item in prompt)):
        if raw:
            raise UsageError("raw=True continues a text, so the prompt can't be a message list.")
        prompt = check_messages(list(prompt) if isinstance(prompt, tuple) else prompt)
    if system is not None:
        if not isinstance(prompt, list):
            raise UsageError("system= is for a chat, so it can't go with raw text or token ids.")
        prompt = with_system(prompt[prompt[0]["role"] == "system" :], system)
    return prompt
