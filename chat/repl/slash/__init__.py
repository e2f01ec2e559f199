"""The slash commands: a module for each kind, and here what finds, lists and completes them."""

import difflib

from beamchat.chat.errors import UsageError
from beamchat.chat.repl.frontend import Frontend
from beamchat.chat.repl.slash import alternatives, files, last_turn, options, sessions
from beamchat.chat.repl.slash.command import Offer, SlashCommands, offer, print_table
from beamchat.chat.repl.syntax import Invocation

COMMANDS = SlashCommands()
for _kind in (alternatives, last_turn, files, options, sessions):  # as /help lists them
    COMMANDS.update(_kind.COMMANDS)
ALIASES = {"bye": "exit", "quit": "exit", "?": "help"}
KEYS = {
    '"""': "Begin and end a message of several lines.",
    "Alt-Enter": "A new line.",
    "Ctrl-C": "Stop an answer, keeping what it has.",
    "Ctrl-D": "Leave.",
}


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


def completions(frontend: Frontend, line: str) -> Offer:
    word, space, argument = line.partition(" ")
    if not word.startswith("/"):
        return "", {}
    if not space:
        return offer(word, {f"/{name}": command.help for name, command in COMMANDS.items()})
    command = COMMANDS.get(word[1:].lower())
    return command.complete(frontend, argument.lstrip()) if command else ("", {})


@COMMANDS.add("/help", "List the commands.")
def _help(frontend: Frontend, _: str) -> None:
    usages = {f"/{name} {command.argument}": command.help for name, command in COMMANDS.items()}
    print_table(usages | KEYS)


@COMMANDS.add("/exit", "Leave; also /bye.")
def _exit(frontend: Frontend, _: str) -> None:
    raise EOFError
