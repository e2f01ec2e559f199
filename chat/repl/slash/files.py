"""Commands for the files that the model reads."""

from beamchat.chat.conversation.shelf import absolute, near
from beamchat.chat.display.messages import counted, notice, one_line, report
from beamchat.chat.display.sources import place_of
from beamchat.chat.engine.files import token_count
from beamchat.chat.errors import UsageError
from beamchat.chat.prompt.attachments import Attachment
from beamchat.chat.repl.frontend import Frontend
from beamchat.chat.repl.paths import path_completions, typed_paths, unquoted
from beamchat.chat.repl.slash.command import SlashCommands, offer
from beamchat.models.files import user_path

COMMANDS = SlashCommands()


@COMMANDS.add(
    "/file [PATH]",
    "Answer from a file, folder or pattern; or list the files.",
    lambda _, typed: path_completions(typed),
)
def _file(frontend: Frontend, argument: str) -> None:
    chat = frontend.chat
    if argument:
        for file in frontend.attach(typed_paths(argument), frontend.engine().tasks):
            notice(_described(frontend, file))
    else:
        lines = [_described(frontend, file) for file in chat.files]
        lines += (f"{one_line(str(near(path)))} is searched." for path in chat.paths)
        report("\n".join(lines) or "Give /file PATH.")


@COMMANDS.add("/sources", "Show the passages that the last answer came from.")
def _sources(frontend: Frontend, _: str) -> None:
    shown = (f"{place_of(source)}\n{source.text}" for source in frontend.chat.sources())
    report("\n\n".join(shown) or "No passage of a file supports the last answer.")


@COMMANDS.add(
    "/detach [NAME]",
    "Take a file, or the latest, out of the conversation.",
    lambda frontend, typed: offer(typed, (name for name, _ in held(frontend))),
)
def _detach(frontend: Frontend, typed: str) -> None:
    files = held(frontend)
    if not files:
        raise UsageError("This conversation has no files.")
    # Of two with one name, the older is the text that a changed file used to have.
    spellings = (typed, unquoted(typed), str(near(absolute(user_path(unquoted(typed))))))
    named = [(name, file) for name, file in files if typed and name in spellings]
    if typed and not named:
        names = ", ".join(name for name, _ in files)
        raise UsageError(f"There is no file {unquoted(typed)!r:.80} here, only {names}.")
    name, gone = named[0] if typed else files[-1]
    frontend.chat.detach(gone)
    notice(f"The model no longer sees {'the older ' * (len(named) > 1)}{one_line(name)}.")


def held(frontend: Frontend) -> list[tuple[str, Attachment | str]]:
    """The chat's files and searched paths, each with its name."""
    chat = frontend.chat
    return [*((f.name, f) for f in chat.files), *((str(near(path)), path) for path in chat.paths)]


def _described(frontend: Frontend, file: Attachment) -> str:
    size = counted(token_count(frontend.engine().tasks, file.text), "token")
    state = "goes with your next message" if file in frontend.chat.attached else "is in view"
    return f"{one_line(file.name)} ({size}) {state}."
