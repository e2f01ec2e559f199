"""Commands for saved conversations."""

import sys

from beamchat.chat.conversation.listing import session_table
from beamchat.chat.conversation.store import session_names
from beamchat.chat.display.messages import notice, report
from beamchat.chat.display.terminal import window_size
from beamchat.chat.repl.frontend import Frontend
from beamchat.chat.repl.slash.command import SlashCommands, offer

COMMANDS = SlashCommands()


@COMMANDS.add("/save [NAME]", "Save the conversation under a name.")
def _save(frontend: Frontend, name: str) -> None:
    frontend.save(name or None)
    notice(f"Saved as {frontend.file.name!r}.")


@COMMANDS.add(
    "/load [NAME]",
    "Open a saved conversation, or list them.",
    lambda _, typed: offer(typed, session_names()),
)
def _load(frontend: Frontend, name: str) -> None:
    if name:
        frontend.open(name)
    else:
        report(session_table(window_size(sys.stderr).columns))


@COMMANDS.add("/clear", "Start a new conversation.")
def _clear(frontend: Frontend, _: str) -> None:
    frontend.check_unsaved("Give /clear")
    kept = f" The last one is saved as {frontend.file.name!r}." if frontend.is_saved else ""
    frontend.clear()
    notice("Started a new conversation." + kept)
