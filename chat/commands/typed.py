"""From the flags that were typed to a command's options. Help imports this, so it stays light."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from beamchat.chat.commands.settings import PromptSettings
from beamchat.chat.display.messages import escape_notices, notice
from beamchat.chat.display.terminal import uninterrupted
from beamchat.chat.errors import UsageError
from beamchat.chat.options.declarations import (
    FOR_CHATS,
    ExampleOptions,
    ModelOptions,
    SearchOptions,
)
from beamchat.chat.options.kinds import options_of, parse_options
from beamchat.chat.options.passages import PASSAGE_OPTIONS, PassageOptions

if TYPE_CHECKING:
    from beamchat.chat.engine.request import Request
    from beamchat.chat.tools.offer import ToolOffer

Settings = TypeVar("Settings")
Named = dict[str, Any]  # options by name
PROMPTING = ("system", "chat_template", "template_var", "date")


def take(group: type[Settings], typed: Named) -> Settings:
    """Remove a command's own settings from what was typed."""
    known = options_of(group)
    return group(**parse_options(known, {n: typed.pop(n) for n in known if n in typed}))


def read_messages(settings: PromptSettings) -> tuple[list[Named], Named, "ToolOffer | None"]:
    """The messages of --messages and, if it is a whole request, its search options and tools."""
    if settings.messages is None:
        return [], {}, None
    with uninterrupted():
        from beamchat.chat.commands.request_file import read_request_file

    return read_request_file(settings.messages, notice)


def preferred_options(
    typed: Named, raw: bool = False, requested: Named | None = None
) -> tuple[ModelOptions, Named]:
    with uninterrupted():
        from beamchat.chat.options.sources import with_preferences

    for name in typed.keys() & ((*PROMPTING, *options_of(ExampleOptions)) if raw else ()):
        raise UsageError(f"--raw uses no template, so not --{name.replace('_', '-')} either.")
    model, search = with_preferences(typed, notice, requested)
    for name in {*FOR_CHATS} - typed.keys() if raw else ():
        search.pop(name, None)  # like a standing system prompt, these were meant for chats
    return model, search


def search_options(
    typed: Named, raw: bool = False, requested: Named | None = None
) -> tuple[ModelOptions, Named]:
    """A bad combination is refused here, before anything is loaded."""
    model, search = preferred_options(typed, raw, requested)
    options = SearchOptions.of(search)
    for name in typed.keys() & {"diversity_penalty", "diversity_on"} if options.groups == 1 else ():
        raise UsageError(f"--{name.replace('_', '-')} needs --groups above 1.")
    escape_notices(options.stop, "--stop $'{}' in a shell, or double quotes in config.toml")
    return model, search


def without_logprobs(search: Named, typed: Named, remedy: str) -> None:
    """For an output that has no place for them. A standing value was meant for JSON."""
    if search.pop("logprobs", None) is not None and "logprobs" in typed:
        raise UsageError(f"--logprobs are given only in JSON. {remedy}")


def example_options(typed: Named, *, labelling: bool = False) -> ExampleOptions:
    with uninterrupted():
        from beamchat.chat.options.sources import example_preferences

    options = example_preferences(typed)
    if "embedder" in typed and options.examples is None and not labelling:
        raise UsageError("--embedder chooses among --examples, and there are none.")
    return options


def passage_options(typed: Named, has_files: bool) -> PassageOptions:
    with uninterrupted():
        from beamchat.chat.options.sources import passage_preferences

    for name in () if has_files else typed.keys() & PASSAGE_OPTIONS:
        raise UsageError(f"{PASSAGE_OPTIONS[name].flag} is about --file, and there is none.")
    return passage_preferences(typed)


def with_examples(typed: Named, raw: bool = False) -> "Callable[[Request], Request]":
    """What puts the examples before a request's messages."""
    if raw or (options := example_options(typed)).examples is None:
        return lambda request: request
    with uninterrupted():
        from beamchat.chat.verbs.examples import Examples, answered_examples

    return Examples(answered_examples(options, notice), options, notice).shown
