"""Commands that change or show how the chat answers."""

import json
from pathlib import PurePath

from beamchat.chat.display.answer import check_watchable
from beamchat.chat.display.messages import (
    counted,
    escape_notices,
    excerpt,
    notice,
    report,
    stats_line,
)
from beamchat.chat.errors import UsageError
from beamchat.chat.options.declarations import EXAMPLE_OPTIONS, MODEL_OPTIONS, SEARCH_OPTIONS
from beamchat.chat.options.kinds import FUNCTION, SWITCH, Option, parse_options
from beamchat.chat.options.passages import PASSAGE_OPTIONS
from beamchat.chat.repl.frontend import Frontend
from beamchat.chat.repl.paths import path_completions, unquoted
from beamchat.chat.repl.slash.command import Offer, SlashCommands, offer, print_table
from beamchat.chat.repl.slash.files import held
from beamchat.chat.repl.syntax import option_value
from beamchat.models.aliases import ALIASES
from beamchat.models.checkpoint.find import other_programs_checkpoints
from beamchat.models.checkpoint.hub import cached_checkpoints

COMMANDS = SlashCommands()
SETTABLE = {
    name: option
    for name, option in (SEARCH_OPTIONS | PASSAGE_OPTIONS).items()
    if option.kind is not FUNCTION and name != "logprobs"
}
_ELSEWHERE = {
    "system": "/system TEXT for the system prompt",
    "model": "/model NAME for another model",
    "file": "/file PATH for a file",
    "logprobs": "/why for an answer's probabilities",
}


def _on_or_off(_: Frontend, typed: str) -> Offer:
    return offer(typed, SWITCH.words)


def _names(_: Frontend, typed: str) -> Offer:
    return offer(typed, {name: option.help for name, option in SETTABLE.items()})


def _names_and_values(frontend: Frontend, typed: str) -> Offer:
    name, space, value = typed.partition(" ")
    option = SETTABLE.get(name.replace("-", "_"))
    return offer(value, option.kind.words if option else ()) if space else _names(frontend, typed)


def _models(_: Frontend, typed: str) -> Offer:
    if typed.startswith(("/", ".", "~", "\\", '"')) or PurePath(typed).drive:
        return path_completions(typed)
    here = (each.name for each in (*cached_checkpoints(), *other_programs_checkpoints()))
    return offer(typed, ALIASES | {name: "" for name in here if name not in ALIASES.values()})


@COMMANDS.add("/model [NAME]", "Carry on with another model.", _models)
def _model(frontend: Frontend, name: str) -> None:
    if not name:
        report(f"{frontend.loader.name}. /model NAME takes what -m does, or {', '.join(ALIASES)}.")
        return
    frontend.switch_model(unquoted(name))
    notice(f"{frontend.loader.name} answers from here on.")


@COMMANDS.add("/watch [on|off]", "Draw the beams while the search runs.", _on_or_off)
def _watch(frontend: Frontend, word: str) -> None:
    watch = _switch("/watch", word) if word else not frontend.chat.watch
    if watch:
        check_watchable()
    frontend.chat.watch = watch
    notice(f"watch = {_spelled(watch)}")


@COMMANDS.add("/set [NAME VALUE]", "Change a search option, or list them.", _names_and_values)
def _set(frontend: Frontend, argument: str) -> None:
    chat = frontend.chat
    if not argument:
        print_table({_setting(frontend, name): option.help for name, option in SETTABLE.items()})
        return
    name, *spelled = argument.split(maxsplit=1) or [argument]
    option = _option(name)
    if not spelled and option.kind is not SWITCH:
        report(f"{_setting(frontend, option.name)}\n{option.help}")
        return
    value = option_value(option, spelled[0]) if spelled else True
    if option.kind.repeatable and isinstance(value, str):  # adds, as a repeated flag does
        value = (*chat.settings[option.name], value)
    before, shown = chat.settings, "choice" if option.name == "choices_file" else option.name
    chat.set(option.name, value)
    changed = [name for name in SETTABLE if chat.settings[name] != before[name]]
    notice(", ".join(_setting(frontend, name) for name in changed or [shown]))
    escape_notices(set(chat.options.stop) - set(before["stop"]), '/set stop ["{}"]')


@COMMANDS.add("/unset NAME", "Give an option its default again.", _names)
def _unset(frontend: Frontend, name: str) -> None:
    if name == "system":
        frontend.chat.set_system(None)
        notice("The system prompt is the model's own again.")
    else:
        frontend.chat.unset(_option(name).name)
        notice(_setting(frontend, _option(name).name))


@COMMANDS.add("/system [TEXT]", "Set the system prompt, or show it.")
def _system(frontend: Frontend, text: str) -> None:
    if text:
        frontend.chat.set_system(text)
        notice("The system prompt is set. /unset system takes it away.")
    else:
        report(frontend.chat.conversation.system or "No system prompt is set.")


@COMMANDS.add("/show", "Show the model, conversation and options.")
def _show(frontend: Frontend, _: str) -> None:
    chat, engine, file = frontend.chat, frontend.engine(), frontend.file
    turns = counted(len(chat.conversation.turns), "turn")
    files = ", ".join(name for name, _ in held(frontend))
    hidden = f", {chat.out_of_view} out of view" if chat.out_of_view else ""
    shown = [
        name
        for name, option in SETTABLE.items()
        if name in ("beams", "max_new_tokens") or chat.settings[name] != option.default
    ]
    print_table(
        {
            "model": f"{engine.name} ({engine.backend})",
            "context": counted(engine.context, "token") if engine.context else "no limit",
            "conversation": f"{file.name}, {turns}{hidden}" if file.in_use else turns + hidden,
            "saved in": str(file.path) if frontend.autosave else "nothing (--no-save)",
            "system": excerpt(chat.conversation.system or "none", 200),
            **({"files": files} if files else {}),
            "search": ", ".join(_setting(frontend, name) for name in shown),
        }
    )


@COMMANDS.add("/stats [on|off]", "Show the last answer's speed, or every answer's.", _on_or_off)
def _stats(frontend: Frontend, word: str) -> None:
    if word:
        frontend.stats = _switch("/stats", word)
        notice(f"stats = {_spelled(frontend.stats)}")
    elif frontend.chat.last_result:
        report(stats_line(frontend.chat.last_result))
    else:
        notice("Nothing has been answered yet.")


def _option(typed: str) -> Option:
    name = typed.lower().removeprefix("--").replace("-", "_")
    if name in _ELSEWHERE:
        raise UsageError(f"Use {_ELSEWHERE[name]}.")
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
    value, kind = frontend.chat.settings[name], SETTABLE[name].kind
    automatic = value is None and (
        kind is SWITCH or name in PASSAGE_OPTIONS or "auto" in kind.words
    )
    return f"{name} = {'auto' if automatic else _spelled(value)}"


def _spelled(value: object) -> str:
    if value is None or isinstance(value, bool):
        return "on" if value else "off"
    return excerpt(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False), 40)
