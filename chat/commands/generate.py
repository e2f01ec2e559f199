"""`beamchat generate` and `beamchat tokenize`: one prompt, from arguments, stdin and files."""

import dataclasses
import json
import sys

from beamchat.chat.commands.settings import GenerateSettings, PromptSettings
from beamchat.chat.commands.stdin import read_stdin
from beamchat.chat.display.answer import run_search, show_answer
from beamchat.chat.display.messages import notice, printable, stats_line
from beamchat.chat.engine.loading import load_engine, load_prompter
from beamchat.chat.engine.request import BLANK, Request
from beamchat.chat.engine.tasks import Tasks
from beamchat.chat.errors import UsageError
from beamchat.chat.options.declarations import ModelOptions, SearchOptions
from beamchat.chat.prompt.messages import read_messages
from beamchat.models.tokenizer.tokenizer import well_formed


def generate(
    text: str | None,
    system: str | None,
    model: ModelOptions,
    search: SearchOptions,
    settings: GenerateSettings,
) -> None:
    if settings.watch and (settings.json or settings.no_stream):
        raise UsageError("--watch shows the search as it runs, so not with --json or --no-stream.")
    request = dataclasses.replace(
        _request(text, system, search, settings),
        watch=settings.watch,
        prompt_cache=settings.prompt_cache,
    )
    engine = load_engine(model, notice)
    if settings.json:
        result = run_search(engine.events(request), visible=False)
        print_json(result.to_dict())
        for line in result.notices:
            notice(line)
    else:
        stream, ranked = not settings.no_stream, search.top > 1
        result = show_answer(
            engine.events(request), stream=stream, watch=settings.watch, ranked=ranked
        )
    if settings.stats:
        notice(stats_line(result))


def tokenize(
    text: str | None, system: str | None, model: ModelOptions, settings: PromptSettings
) -> None:
    request = _request(text, system, SearchOptions(), settings)
    prompter = load_prompter(model)
    ids = Tasks(prompter, model.system).prompt_ids(request)
    if settings.json:
        print_json(ids)
        return
    for token in ids:
        piece = prompter.tokenizer.token_bytes[token].decode(errors="backslashreplace")
        shown = json.dumps(piece, ensure_ascii=False) if piece else prompter.tokenizer.piece(token)
        print(f"{token:>6}  {printable(shown)}")
    notice(f"{len(ids):,} tokens")


def print_json(value: object) -> None:
    """Escaped for a terminal, where some characters beyond ASCII are commands."""
    print(json.dumps(value, ensure_ascii=sys.stdout.isatty()))


def _request(
    text: str | None, system: str | None, search: SearchOptions, settings: PromptSettings
) -> Request:
    """`system` is the flag's value, which unlike a standing one beats that of --messages."""
    if any(typed and typed != well_formed(typed) for typed in (text, system)):
        raise UsageError("The prompt holds bytes that are not UTF-8 text.")
    if settings.raw and settings.messages:
        raise UsageError("--raw continues a text, so it can't be given --messages.")
    messages = read_messages(settings.messages) if settings.messages else []
    if system is not None and messages and messages[0]["role"] == "system":
        del messages[0]
    piped = "" if settings.no_stdin else read_stdin(settings.encoding)
    if text or not settings.raw:
        piped = piped.rstrip("\n")
    said = "\n\n".join(filter(None, [piped, text]))
    if not said and not messages:
        raise UsageError("There is no prompt. Give one, pipe one in, or use --messages.")
    if settings.raw:
        return Request(said, search)
    if said:
        messages.append({"role": "user", "content": said})
    if piped and text:  # the pipe brings the input, and the argument says what to do with it
        return Request(messages, search, quotable=(piped,), blanked=f"{BLANK}\n\n{text}")
    return Request(messages, search)
