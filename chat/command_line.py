"""Click wiring. Each command imports its work when it runs, so that help is instant.

Those imports hold Ctrl-C back, since an interrupted one can lose it or make another error of it.
"""

import re
import shlex
import sys
from typing import TYPE_CHECKING, Any

import click

from beamchat import __version__
from beamchat.chat.batch.settings import BatchFiles, BatchSettings
from beamchat.chat.commands.flags import FlagCommand, flags
from beamchat.chat.commands.settings import GenerateSettings, PromptSettings
from beamchat.chat.commands.typed import (
    PROMPTING,
    Named,
    example_options,
    passage_options,
    preferred_options,
    read_messages,
    search_options,
    take,
    with_examples,
    without_logprobs,
)
from beamchat.chat.display.messages import notice
from beamchat.chat.display.terminal import discard, uninterrupted
from beamchat.chat.errors import InputError, UsageError
from beamchat.chat.options.declarations import (
    CHECKING,
    SEARCH_OPTIONS,
    ExampleOptions,
    ModelOptions,
    SearchOptions,
)
from beamchat.chat.options.kinds import options_of
from beamchat.chat.options.passages import PassageOptions
from beamchat.chat.repl.settings import ChatSettings
from beamchat.chat.server.settings import ServeSettings
from beamchat.chat.verbs.settings import ExtractSettings, LabelSettings, VerbSettings
from beamchat.models.aliases import ALIASES

if TYPE_CHECKING:
    from beamchat.chat.verbs.run import VerbRun

_IN_PROMPT = ("think", "json_schema", "show_schema")  # the search options that a prompt depends on


def _session_names() -> list[str]:
    from beamchat.chat.conversation.store import session_names

    return session_names()


def _model_flags(*only: str) -> list[click.Parameter]:
    return flags(ModelOptions, "Model options", only, model=ALIASES.keys)


def _answering_flags(*search: str, **defaults: str) -> list[click.Parameter]:
    examples = flags(ExampleOptions, "Solved examples")
    return [*examples, *_model_flags(), *flags(SearchOptions, "Search options", search, defaults)]


def _passage_flags() -> list[click.Parameter]:
    return flags(PassageOptions, "Searching files")


def _verb_flags(own: type, *search: str, **defaults: str) -> list[click.Parameter]:
    batch = [name for name in options_of(BatchSettings) if name != "prompt_column"]
    shared = [*flags(VerbSettings), *flags(BatchSettings, only=batch)]
    return [*flags(own), *shared, *_answering_flags(*search, **defaults)]


def _verb_run(source: str, typed: Named, *, labelling: bool = False) -> tuple["VerbRun", Named]:
    batch, verb = take(BatchSettings, typed), take(VerbSettings, typed)
    model, search = preferred_options(typed)
    with uninterrupted():
        from beamchat.chat.verbs.run import VerbRun

    return VerbRun(source, model, example_options(typed, labelling=labelling), batch, verb), search


class _Command(FlagCommand):
    def invoke(self, ctx: click.Context) -> Any:
        silent = self.name == "serve" or ctx.params.get("output") or ctx.params.get("delete")
        if not silent and sys.__stdout__ is None:
            raise InputError("stdout is closed. To discard the output, send it to /dev/null.")
        return super().invoke(ctx)


class _Commands(click.Group):
    command_class = _Command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        own = ("-h", "--help", "--version")
        if args and args[0].startswith("-") and args[0] not in own:
            args = ["chat", *args]
        return super().parse_args(ctx, args if args or ctx.resilient_parsing else ["chat"])

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if not (ctx.resilient_parsing or re.fullmatch(r"[a-z-]*", name)):  # no misspelt command
            raise UsageError(f"To ask one question: beamchat generate {shlex.quote(name):.200}")
        return super().get_command(ctx, name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # Click would call it a failure; the reader just had enough
            discard(sys.stdout)
            return 0

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    "beamchat",
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="%(prog)s %(version)s")
def commands() -> None:
    """Chat with a local model that answers by beam search. With no command, starts a chat.

    \b
    Examples:
      beamchat -m 135m
      beamchat generate "What is the capital of France?"
    """


@commands.command(
    params=[*flags(ChatSettings, session=_session_names), *_passage_flags(), *_answering_flags()]
)
def chat(**typed: Any) -> int:
    """Chat in the terminal. Type /help there for its commands.

    \b
    Examples:
      beamchat chat --session trip -s "You are a travel agent."
      beamchat chat --file data/lease.txt
      beamchat chat -c
    """
    settings = take(ChatSettings, typed)
    model, search = search_options(typed)
    without_logprobs(search, typed, "In the chat, /why shows them.")
    with uninterrupted():
        from beamchat.chat.commands.first_run import ask_for_model, is_first_run
        from beamchat.chat.repl.loop import run_chat

    if "model" not in typed and is_first_run():
        model = model.with_model(ask_for_model(model))
    return run_chat(model, search, settings, with_examples(typed), passage_options(typed, True))


@commands.command(params=[*flags(GenerateSettings), *_passage_flags(), *_answering_flags()])
@click.argument("prompt", required=False)
def generate(prompt: str | None, **typed: Any) -> None:
    """Answer one prompt. Files, and then piped text, come before PROMPT.

    \b
    Examples:
      beamchat generate "What is the capital of France?"
      beamchat generate --vote "A jacket costs 80 after 20% off. What did it cost before?"
      beamchat generate --file data "How much is the deposit?"
      cat report.txt | beamchat generate "Who signed it?" --quote
      beamchat generate "Write a subject line for a late invoice." --preset diverse --top 5
    """
    settings = take(GenerateSettings, typed)
    messages, requested, tools = read_messages(settings)
    model, search = search_options(typed, settings.raw, requested)
    if not settings.json:
        without_logprobs(search, typed, "Add --json.")
        if "logprobs" in requested:
            notice('The request\'s "logprobs" is ignored: they are given only with --json.')
    with uninterrupted():
        from beamchat.chat.commands import generate

    request = generate.make_request(prompt, typed.get("system"), messages, tools, search, settings)
    generate.generate(request, model, settings, typed)


@commands.command(
    params=[*flags(BatchSettings), *flags(BatchFiles), *_passage_flags(), *_answering_flags()]
)
@click.argument("source", metavar="INPUT", type=click.Path(readable=False))
def batch(source: str, **typed: Any) -> int:
    """Answer each row of a file, or of - for stdin. Run it again to resume.

    \b
    Examples:
      beamchat batch data/prompts.jsonl -o answers.jsonl
      beamchat batch data/messages.csv --template "Summarise: {text}" -o answers.csv
    """
    settings, files = take(BatchSettings, typed), take(BatchFiles, typed).file
    model, search = search_options(typed)
    if not settings.writes_json:
        without_logprobs(search, typed, "Write to a .jsonl file.")
    with uninterrupted():
        from beamchat.chat.batch.run import run_batch

    options, passages = example_options(typed), passage_options(typed, bool(files))
    if options.examples is None and not files:
        return run_batch(source, model, search, settings)
    with uninterrupted():
        from beamchat.chat.verbs.run import run_with_context

    return run_with_context(source, model, search, settings, options, files, passages)


@commands.command(params=_verb_flags(LabelSettings, "beams"))
@click.argument("source", metavar="INPUT", type=click.Path(readable=False))
def label(source: str, **typed: Any) -> int:
    """Give each row of a file a label, with its probability. Run it again to resume.

    \b
    Examples:
      beamchat label data/messages.csv --label Delivery --label "Payment: cards, charges" -o out.csv
      beamchat label data/tickets.csv --examples data/solved.csv --gold topic -o out.xlsx
    """
    settings = take(LabelSettings, typed)
    run, _ = _verb_run(source, typed, labelling=True)
    if "beams" in typed:
        notice("Labels are scored one by one, not searched for, so --beams changes nothing.")
    return run.label(settings)


_EXTRACT_DEFAULTS = {
    "beams": "2; with numbers, dates or lists 1",
    "max_new_tokens": "512; with numbers, dates or lists 2048",
}


@commands.command(
    params=_verb_flags(ExtractSettings, *_EXTRACT_DEFAULTS, "json_schema", **_EXTRACT_DEFAULTS)
)
@click.argument("source", metavar="INPUT", type=click.Path(readable=False))
def extract(source: str, **typed: Any) -> int:
    """Pull fields out of each row of a file, into columns. Run it again to resume.

    \b
    Example:
      beamchat extract data/emails.jsonl --column email --field product --field "order: its number"
    """
    settings = take(ExtractSettings, typed)
    run, search = _verb_run(source, {"answer_column": None} | typed)  # whatever one is standing
    if settings.field and "json_schema" not in typed:
        search.pop("json_schema", None)  # a standing one was meant for other commands
    return run.extract(settings, search)


@commands.command(
    params=[
        *flags(ServeSettings),
        *flags(ExampleOptions, only=["embedder"]),
        *_model_flags(),
        *flags(SearchOptions, "Search options", SEARCH_OPTIONS.keys() - CHECKING),
    ]
)
def serve(**typed: Any) -> None:
    """Answer OpenAI's API over HTTP. The search options are the requests' defaults.

    \b
    Examples:
      beamchat serve -m 135m
      beamchat serve --port 8080 --beams 3
      beamchat serve -m 360m --also 135m --also 1.7b:int4 --memory-mb 1500
    """
    settings = take(ServeSettings, typed)
    model, search = search_options(typed)
    with uninterrupted():
        from beamchat.chat.options.sources import example_preferences
        from beamchat.chat.server.run import run_server

    run_server(model, search, example_preferences(typed).embedder, settings)


@commands.command(
    params=[
        *flags(PromptSettings),
        *_passage_flags(),
        *flags(ExampleOptions, "Solved examples"),
        *_model_flags("model", *PROMPTING),
        *flags(SearchOptions, "Search options", _IN_PROMPT),
    ]
)
@click.argument("prompt", required=False)
def tokenize(prompt: str | None, **typed: Any) -> None:
    """Show the tokens that the model would see.

    \b
    Example:
      beamchat tokenize --raw "Hello, world"
    """
    settings = take(PromptSettings, typed)
    messages, requested, tools = read_messages(settings)
    model, search = preferred_options(typed, settings.raw, requested)
    with uninterrupted():
        from beamchat.chat.commands import generate

    search = {name: search[name] for name in _IN_PROMPT if name in search}
    request = generate.make_request(prompt, typed.get("system"), messages, tools, search, settings)
    generate.tokenize(request, model, settings, typed)


@commands.command(params=_model_flags())
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def info(as_json: bool, **typed: Any) -> None:
    """Describe a model, where it would run, and the memory it needs.

    \b
    Example:
      beamchat info -m 1.7b
    """
    with uninterrupted():
        from beamchat.chat.commands.inventory import show_info

    show_info(preferred_options(typed)[0], as_json)


@commands.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def models(as_json: bool) -> None:
    """List the aliases, and the usable models already downloaded.

    \b
    Example:
      beamchat models
    """
    with uninterrupted():
        from beamchat.chat.commands.inventory import show_models

    show_models(as_json)


@commands.command()
@click.option(
    "--delete",
    metavar="NAME",
    help="Delete this conversation.",
    shell_complete=lambda _c, _p, typed: [n for n in _session_names() if n.startswith(typed)],
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def sessions(delete: str | None, as_json: bool) -> None:
    """List saved conversations, or delete one.

    \b
    Examples:
      beamchat sessions
      beamchat sessions --delete trip
    """
    with uninterrupted():
        from beamchat.chat.commands.sessions import delete_session, list_sessions

    if delete is None:
        list_sessions(as_json)
    elif as_json:
        raise UsageError("--json is for the list, so not with --delete.")
    else:
        delete_session(delete)
