"""The slash commands."""

import difflib
import json
import sys
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from beamchat.chat.conversation.alternatives import could_differ_more, near_copies
from beamchat.chat.conversation.listing import session_table
from beamchat.chat.conversation.store import session_names
from beamchat.chat.display.answer import check_watchable
from beamchat.chat.display.messages import (
    counted,
    escape_notices,
    excerpt,
    notice,
    report,
    stats_line,
)
from beamchat.chat.display.terminal import window_size
from beamchat.chat.errors import UsageError
from beamchat.chat.options.declarations import EXAMPLE_OPTIONS, MODEL_OPTIONS, SEARCH_OPTIONS
from beamchat.chat.options.kinds import FUNCTION, SWITCH, Option, parse_options
from beamchat.chat.repl.frontend import Frontend
from beamchat.chat.repl.syntax import Invocation, option_value

Handler = Callable[[Frontend, str], None]


@dataclass(frozen=True)
class SlashCommand:
    argument: str  # as /help shows it; in brackets if it can be left out
    help: str
    run: Handler


COMMANDS: dict[str, SlashCommand] = {}
ALIASES = {"bye": "exit", "quit": "exit", "?": "help"}
KEYS = {
    '"""': "Begin and end a message of several lines.",
    "Alt-Enter": "A new line.",
    "Ctrl-C": "Stop an answer, keeping what it has.",
    "Ctrl-D": "Leave.",
}
SETTABLE = {name: option for name, option in SEARCH_OPTIONS.items() if option.kind is not FUNCTION}


def run_command(frontend: Frontend, invocation: Invocation) -> None:
    name = ALIASES.get(invocation.name, invocation.name)
    command = COMMANDS.get(name)
    if command is None:
        near = difflib.get_close_matches(name, COMMANDS, n=1)
        hint = f"Did you mean /{near[0]}?" if near else "/help lists them."
        raise UsageError(f"There is no command /{name:.40}. {hint}")
    if invocation.argument and not command.argument:
        raise UsageError(f'/{name} takes nothing after it. To send this as text, put it in """.')
    if not invocation.argument and command.argument[:1].isupper():
        raise UsageError(f"Give it as /{name} {command.argument}.")
    command.run(frontend, invocation.argument)


def completions(line: str) -> tuple[str, dict[str, str]]:
    """The word being typed at the end of `line`, and what it could become, each with its help."""
    *before, typed = line.split(" ")
    words: dict[str, str] = {}
    match before:
        case [] if typed.startswith("/"):
            words = {f"/{name}": command.help for name, command in COMMANDS.items()}
        case ["/set" | "/unset"]:
            words = {name: option.help for name, option in SETTABLE.items()}
        case ["/set", name] if option := SETTABLE.get(name.replace("-", "_")):
            words = dict.fromkeys(option.kind.words, "")
        case ["/watch" | "/stats"]:
            words = dict.fromkeys(SWITCH.words, "")
        case ["/load"]:
            words = dict.fromkeys(session_names(), "")
    return typed, {word: help for word, help in words.items() if word.startswith(typed)}


def _command(usage: str, help: str) -> Callable[[Handler], Handler]:
    def register(run: Handler) -> Handler:
        name, _, argument = usage.removeprefix("/").partition(" ")
        COMMANDS[name] = SlashCommand(argument, help, run)
        return run

    return register


@_command("/beams", "List the last answer's runners-up.")
def _beams(frontend: Frontend, _: str) -> None:
    candidates = frontend.chat.runners_up(frontend.search_again)
    frontend.show_candidates(candidates)
    if len(candidates) == 1:
        notice("The search finds no other answer.")
    elif frontend.interactive:
        notice("1 is the current answer. /pick N carries on from another.")


@_command("/pick N", "Carry on from runner-up N.")
def _pick(frontend: Frontend, number: str) -> None:
    if not (number.isdecimal() and len(number) < 10):
        raise UsageError("/pick needs the number of an answer that /beams lists.")
    frontend.show_text(frontend.chat.pick(int(number), frontend.search_again))


@_command("/retry", "Answer the last message differently.")
def _retry(frontend: Frontend, _: str) -> None:
    chat, before = frontend.chat, frontend.chat.conversation
    answer = chat.retry(frontend.search_again)
    frontend.show_text(answer)
    if could_differ_more(chat.options) and near_copies(answer, before.turns[-1].answer):
        notice("/set preset diverse gives answers that differ more.")


@_command("/undo", "Take back the last message and its answer.")
def _undo(frontend: Frontend, _: str) -> None:
    notice(f"Took back: {excerpt(frontend.chat.undo().message, 60)}")


@_command("/watch [on|off]", "Draw the beams while the search runs.")
def _watch(frontend: Frontend, word: str) -> None:
    watch = _switch("/watch", word) if word else not frontend.chat.watch
    if watch:
        check_watchable()
    frontend.chat.watch = watch
    notice(f"watch = {_spelled(watch)}")


@_command("/set [NAME VALUE]", "Change a search option, or list them.")
def _set(frontend: Frontend, argument: str) -> None:
    chat = frontend.chat
    if not argument:
        _table({_setting(frontend, name): option.help for name, option in SETTABLE.items()})
        return
    name, *spelled = argument.split(maxsplit=1) or [argument]
    option = _option(name)
    if not spelled and option.kind is not SWITCH:
        report(f"{_setting(frontend, option.name)}\n{option.help}")
        return
    value = option_value(option, spelled[0]) if spelled else True
    if option.kind.repeatable and isinstance(value, str):  # adds, as a repeated flag does
        value = (*getattr(chat.options, option.name), value)
    before, shown = chat.options, "choice" if option.name == "choices_file" else option.name
    chat.set(option.name, value)
    changed = [name for name in SETTABLE if getattr(chat.options, name) != getattr(before, name)]
    notice(", ".join(_setting(frontend, name) for name in changed or [shown]))
    escape_notices(set(chat.options.stop) - set(before.stop), '/set stop ["{}"]')


@_command("/unset NAME", "Give an option its default again.")
def _unset(frontend: Frontend, name: str) -> None:
    if name == "system":
        frontend.chat.set_system(None)
        notice("The system prompt is the model's own again.")
    else:
        frontend.chat.unset(_option(name).name)
        notice(_setting(frontend, _option(name).name))


@_command("/system [TEXT]", "Set the system prompt, or show it.")
def _system(frontend: Frontend, text: str) -> None:
    if text:
        frontend.chat.set_system(text)
        notice("The system prompt is set. /unset system takes it away.")
    else:
        report(frontend.chat.conversation.system or "No system prompt is set.")


@_command("/show", "Show the model, conversation and options.")
def _show(frontend: Frontend, _: str) -> None:
    chat, engine, file = frontend.chat, frontend.engine(), frontend.file
    turns = counted(len(chat.conversation.turns), "turn")
    hidden = f", {chat.out_of_view} out of view" if chat.out_of_view else ""
    shown = [
        name
        for name, option in SETTABLE.items()
        if name in ("beams", "max_new_tokens") or getattr(chat.options, name) != option.default
    ]
    _table(
        {
            "model": f"{engine.name} ({engine.backend})",
            "context": counted(engine.context, "token") if engine.context else "no limit",
            "conversation": f"{file.name}, {turns}{hidden}" if file.in_use else turns + hidden,
            "saved in": str(file.path) if frontend.autosave else "nothing (--no-save)",
            "system": excerpt(chat.conversation.system or "none", 200),
            "search": ", ".join(_setting(frontend, name) for name in shown),
        }
    )


@_command("/stats [on|off]", "Show the last answer's speed, or every answer's.")
def _stats(frontend: Frontend, word: str) -> None:
    if word:
        frontend.stats = _switch("/stats", word)
        notice(f"stats = {_spelled(frontend.stats)}")
    elif frontend.chat.last_result:
        report(stats_line(frontend.chat.last_result))
    else:
        notice("Nothing has been answered yet.")


@_command("/save [NAME]", "Save the conversation under a name.")
def _save(frontend: Frontend, name: str) -> None:
    frontend.save(name or None)
    notice(f"Saved as {frontend.file.name!r}.")


@_command("/load [NAME]", "Open a saved conversation, or list them.")
def _load(frontend: Frontend, name: str) -> None:
    if name:
        frontend.open(name)
    else:
        report(session_table(window_size(sys.stderr).columns))


@_command("/clear", "Start a new conversation.")
def _clear(frontend: Frontend, _: str) -> None:
    frontend.check_unsaved("Give /clear")
    kept = f" The last one is saved as {frontend.file.name!r}." if frontend.is_saved else ""
    frontend.clear()
    notice("Started a new conversation." + kept)


@_command("/help", "List the commands.")
def _help(frontend: Frontend, _: str) -> None:
    usages = {f"/{name} {command.argument}": command.help for name, command in COMMANDS.items()}
    _table(usages | KEYS)


@_command("/exit", "Leave; also /bye.")
def _exit(frontend: Frontend, _: str) -> None:
    raise EOFError


def _option(typed: str) -> Option:
    name = typed.lower().removeprefix("--").replace("-", "_")
    if name == "system":
        raise UsageError("Use /system TEXT for the system prompt.")
    if fixed := (MODEL_OPTIONS | EXAMPLE_OPTIONS).get(name):
        raise UsageError(f"{name} is fixed for this chat. Restart with {fixed.flag}.")
    if name not in SETTABLE:
        parse_options(SETTABLE, {name: None})  # raises, with the nearest name
    return SETTABLE[name]


def _switch(command: str, word: str) -> bool:
    try:
        return bool(SWITCH.parse(word))
    except ValueError:
        raise UsageError(f"{command} takes on or off, not {word!r:.40}.") from None


def _setting(frontend: Frontend, name: str) -> str:
    value, kind = getattr(frontend.chat.options, name), SETTABLE[name].kind
    automatic = value is None and (kind is SWITCH or "auto" in kind.words)
    return f"{name} = {'auto' if automatic else _spelled(value)}"


def _spelled(value: object) -> str:
    if value is None or isinstance(value, bool):
        return "on" if value else "off"
    return excerpt(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False), 40)


def _table(rows: Mapping[str, str]) -> None:
    """Two columns; in a narrow window, the second goes under the first."""
    width, indent = window_size(sys.stderr).columns, max(map(len, rows)) + 2
    stacked = width - indent < 30
    for left, right in rows.items():
        if stacked:
            report(left)
        first, others = ("  ", "  ") if stacked else (left.ljust(indent), " " * indent)
        report(
            textwrap.fill(
                right,
                max(width, 10),
                initial_indent=first,
                subsequent_indent=others,
                break_on_hyphens=False,
            )
        )
