"""Commands for the files that the model reads."""

from beamchat.chat.display.messages import counted, notice, one_line, report
from beamchat.chat.engine.files import token_count
from beamchat.chat.errors import UsageError
from beamchat.chat.prompt.attachments import Attachment
from beamchat.chat.repl.frontend import Frontend
from beamchat.chat.repl.paths import path_completions, typed_paths, unquoted
from beamchat.chat.repl.slash.command import SlashCommands, offer

COMMANDS = SlashCommands()


@COMMANDS.add(
    "/file [PATH]",
    "Send a text, code or PDF file with the next message, or list the files.",
    lambda _, typed: path_completions(typed),
)
def _file(frontend: Frontend, argument: str) -> None:
    chat = frontend.chat
    if argument:
        files = frontend.read_new_files(typed_paths(argument))
        chat.attach(files)
        for file in files:
            notice(_described(frontend, file))
    else:
        report("\n".join(_described(frontend, file) for file in chat.files) or "Give /file PATH.")


@COMMANDS.add(
    "/detach [NAME]",
    "Take a file, or the latest, out of the conversation.",
    lambda frontend, typed: offer(typed, (file.name for file in frontend.chat.files)),
)
def _detach(frontend: Frontend, typed: str) -> None:
    files = frontend.chat.files
    if not files:
        raise UsageError("This conversation has no files.")
    # Of two with one name, the older is the text that a changed file used to have.
    named = [file for file in files if file.name in (typed, unquoted(typed))]
    if typed and not named:
        names = ", ".join(file.name for file in files)
        raise UsageError(f"There is no file {unquoted(typed)!r:.80} here, only {names}.")
    gone = named[0] if typed else files[-1]
    frontend.chat.detach(gone)
    notice(f"The model no longer sees {'the older ' * (len(named) > 1)}{one_line(gone.name)}.")


def _described(frontend: Frontend, file: Attachment) -> str:
    size = counted(token_count(frontend.engine(), file.text), "token")
    state = "goes with your next message" if file in frontend.chat.attached else "is in view"
    return f"{one_line(file.name)} ({size}) {state}."
