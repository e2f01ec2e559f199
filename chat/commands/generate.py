"""`beamchat generate` and `beamchat tokenize`: one prompt, from arguments, stdin and files."""

import dataclasses
import json
import sys

from beamchat.chat.commands.settings import GenerateSettings, PromptSettings
from beamchat.chat.commands.stdin import read_stdin
from beamchat.chat.commands.typed import Named, passage_options, with_examples
from beamchat.chat.display.answer import check_watchable, run_search, show_answer
from beamchat.chat.display.messages import cut_off_notice, notice, printable, stats_line
from beamchat.chat.display.sources import indexing
from beamchat.chat.engine.files import WithFiles
from beamchat.chat.engine.loading import load_engine, load_prompter, load_tasks
from beamchat.chat.engine.request import BLANK, Request
from beamchat.chat.engine.tasks import Tasks
from beamchat.chat.errors import UsageError
from beamchat.chat.options.declarations import ModelOptions, SearchOptions
from beamchat.chat.passages.library import Library
from beamchat.chat.prompt.messages import Message
from beamchat.chat.tools.offer import ToolOffer
from beamchat.models.tokenizer.tokenizer import well_formed


def generate(
    request: Request, model: ModelOptions, settings: GenerateSettings, typed: Named
) -> None:
    request = _completed(request, model, settings, typed, counting=False)
    request = dataclasses.replace(request, watch=settings.watch, prompt_cache=settings.prompt_cache)
    if settings.watch:
        check_watchable()
    engine = load_engine(model, notice)
    if settings.json:
        result = run_search(engine.events(request), visible=False)
        print_json(result.to_dict())
        for line in result.notices:
            notice(line)
    else:
        result = show_answer(
            engine.events(request),
            request.options,
            stream=not settings.no_stream,
            watch=settings.watch,
            separator=settings.separator,
        )
        for call in (call for answer in result.answers for call in answer.tool_calls or ()):
            print_json(call.to_dict())
        cut_off_notice(result, "--max-new-tokens (-n)")
    if settings.stats:
        notice(stats_line(result))


def tokenize(request: Request, model: ModelOptions, settings: PromptSettings, typed: Named) -> None:
    request = _completed(request, model, settings, typed, counting=True)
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


def _completed(
    request: Request, model: ModelOptions, settings: PromptSettings, typed: Named, *, counting: bool
) -> Request:
    """With its files and examples. A file's tokens can be counted even if they don't fit."""
    passages = passage_options(typed, bool(settings.file))
    shown = with_examples(typed, settings.raw)
    if not settings.file:
        return shown(request)
    library = Library(settings.file, passages, notice, settings.encoding, indexing)
    tasks = load_tasks(model)
    if counting and library.all_named:
        tasks = dataclasses.replace(tasks, context=None)
    return WithFiles(library, tasks, shown)(request)


def print_json(value: object) -> None:
    """Escaped for a terminal, where some characters beyond ASCII are commands."""
    print(json.dumps(value, ensure_ascii=sys.stdout.isatty()))


def make_request(
    text: str | None,
    system: str | None,
    messages: list[Message],
    tools: ToolOffer | None,
    named: Named,
    settings: PromptSettings,
) -> Request:
    """`system` is the flag's value, which unlike a standing one beats that of --messages."""
    if any(typed and typed != well_formed(typed) for typed in (text, system)):
        raise UsageError("The prompt holds bytes that are not UTF-8 text.")
    search = SearchOptions.of(named)
    if system is not None and messages and messages[0]["role"] == "system":
        messages = messages[1:]
    piped = "" if settings.no_stdin else read_stdin(settings.encoding)
    if text or not settings.raw:
        piped = piped.rstrip("\n")
    said = "\n\n".join(filter(None, [piped, text]))
    if not said and not messages and not settings.file:
        raise UsageError("There is no prompt. Give one, pipe one in, or use --messages.")
    if settings.raw:
        return Request(said, search)
    if said and settings.continue_answer:
        raise UsageError("--continue-answer carries on the last message, so it takes no prompt.")
    if said or not messages:
        messages = [*messages, {"role": "user", "content": said}]
    request = Request(messages, search, continue_answer=settings.continue_answer, tools=tools)
    if piped and text:  # the pipe brings the input, and the argument says what to do with it
        return dataclasses.replace(request, quotable=(piped,), blanked=f"{BLANK}\n\n{text}")
    return request
