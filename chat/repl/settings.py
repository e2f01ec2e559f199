"""The options of `beamchat chat` that concern neither the model nor the search."""

from dataclasses import dataclass
from pathlib import Path

from beamchat.chat.errors import UsageError
from beamchat.chat.options.kinds import ENCODING, PATHS, SEPARATOR, SWITCH, option, text


@dataclass(frozen=True)
class ChatSettings:
    session: str | None = option(None, text("NAME"), "Open or start the conversation of this name.")
    continue_: bool = option(False, SWITCH, "Carry on with the latest conversation.", "-c")
    no_save: bool = option(False, SWITCH, "Don't save the conversation.")
    file: tuple[Path, ...] = option(
        (), PATHS, "A file, folder or pattern to answer from: text, code, PDF, Word or HTML."
    )
    watch: bool = option(False, SWITCH, "Draw the live beams as a tree while the search runs.")
    stats: bool = option(False, SWITCH, "Print token counts and speed after each answer.")
    separator: str | None = option(
        None, SEPARATOR, r"End each answer with this, not a line break: '\n---\n', or '\0' for NUL."
    )
    encoding: str | None = option(
        None, ENCODING, "The encoding of files and piped text, such as cp1251."
    )

    def __post_init__(self) -> None:
        if self.session is not None and self.continue_:
            raise UsageError("--session and --continue can't be combined: give one of them.")
