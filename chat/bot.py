"""The Python API."""

import logging
import os
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any, Self

from beamchat.chat.engine.loading import load_engine
from beamchat.chat.engine.request import Request
from beamchat.chat.errors import BeamchatError, UsageError
from beamchat.chat.options.declarations import ModelOptions, SearchOptions
from beamchat.chat.options.kinds import PATH, Option, integer
from beamchat.chat.options.sources import read_files
from beamchat.chat.prompt.messages import check_messages
from beamchat.chat.results import Progress, Result

if TYPE_CHECKING:
    from torch import nn

# One message from the user, an OpenAI-style message list, or a tuple of token ids.
Prompt = str | Sequence[Mapping[str, Any]] | tuple[int, ...]

_notify = logging.getLogger("beamchat").warning
_BATCH_SIZE = Option("batch_size", None, integer(1), "", None)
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
        raw: bool = False,
        prompt_cache: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> Result:
        """Search for an answer. With `raw`, the prompt is text to continue, with no template."""
        return self._engine.answer(_request(prompt, raw, _search(options), prompt_cache))

    def stream(
        self,
        prompt: Prompt,
        *,
        raw: bool = False,
        prompt_cache: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> Generator[str, None, None]:
        """The best answer's text, piece by piece as it settles. Closing it stops the search."""
        return self._pieces(_request(prompt, raw, _search(options), prompt_cache))

    def batch(
        self,
        prompts: Iterable[Prompt],
        *,
        raw: bool = False,
        batch_size: int | None = None,
        **options: Any,
    ) -> Generator[Result, None, None]:
        """A result for each prompt, lazily and in order. A prompt that fails raises in its turn."""
        if isinstance(prompts, str) or not isinstance(prompts, Iterable):
            raise UsageError("batch() takes several prompts; for one, use generate().")
        return self._results(prompts, raw, _search(options), _BATCH_SIZE.parse(batch_size))

    def tokenize(self, prompt: Prompt, *, raw: bool = False) -> list[int]:
        """The ids that the model reads for this prompt, up to where its answer begins."""
        return self._engine.prompt_ids(_request(prompt, raw, SearchOptions()))

    def _pieces(self, request: Request) -> Generator[str, None, None]:
        with closing(self._engine.events(request)) as events:
            for event in events:
                if isinstance(event, Progress) and event.settled:
                    yield event.settled

    def _results(
        self, prompts: Iterable[Prompt], raw: bool, options: SearchOptions, batch_size: int | None
    ) -> Generator[Result, None, None]:
        malformed: list[BeamchatError] = []  # ends the requests; those before it are answered

        def requests() -> Generator[Request, None, None]:
            try:
                yield from (_request(prompt, raw, options) for prompt in prompts)
            except BeamchatError as error:
                malformed.append(error)

        with closing(self._engine.results(requests(), batch_size)) as outcomes:
            for outcome in outcomes:
                if isinstance(outcome, BeamchatError):
                    raise outcome
                yield outcome
        if malformed:
            raise malformed[0]


def _search(options: Mapping[str, Any]) -> SearchOptions:
    return SearchOptions.of(read_files(options, _notify))


def _request(prompt: Any, raw: bool, options: SearchOptions, cache: object = None) -> Request:
    if isinstance(prompt, str):
        prompt = prompt if raw else [{"role": "user", "content": prompt}]
    elif not (isinstance(prompt, tuple) and all(type(item) is int for item in prompt)):
        if raw:
            raise UsageError("raw=True continues a text, so the prompt can't be a message list.")
        prompt = check_messages(list(prompt) if isinstance(prompt, tuple) else prompt)
    return Request(prompt, options, prompt_cache=_PROMPT_CACHE.parse(cache))
