"""The options of `generate` and `tokenize`. The command line imports this, so it stays light."""

from dataclasses import dataclass
from pathlib import Path

from beamchat.chat.errors import UsageError
from beamchat.chat.options.kinds import ENCODING, PATH, PATHS, SEPARATOR, SWITCH, option


@dataclass(frozen=True)
class PromptSettings:
    file: tuple[Path, ...] = option(
        (), PATHS, "A file, folder or pattern to answer from: text, code, PDF, Word or HTML."
    )
    messages: Path | None = option(
        None, PATH, "An OpenAI-style message list or request, or a saved chat."
    )
    continue_answer: bool = option(
        False, SWITCH, "Carry on the assistant's message that --messages ends with."
    )
    raw: bool = option(False, SWITCH, "Continue the text as it is, with no chat template.")
    no_stdin: bool = option(False, SWITCH, "Don't read standard input.")
    encoding: str | None = option(
        None, ENCODING, "The encoding of files and piped text, such as cp1251."
    )
    json: bool = option(False, SWITCH, "Print JSON.")

    def __post_init__(self) -> None:
        if self.raw and self.messages:
            raise UsageError("--raw continues a text, so it can't be given --messages.")
        if self.raw and self.file:
            raise UsageError("--raw continues a text, so it can't be given --file. Pipe it in.")
        if self.continue_answer and not self.messages:
            raise UsageError("--continue-answer needs --messages that end with the assistant's.")


@dataclass(frozen=True)
class GenerateSettings(PromptSettings):
    stats: bool = option(False, SWITCH, "Print usage and speed on stderr.")
    no_stream: bool = option(False, SWITCH, "Print the answer when it is whole.")
    watch: bool = option(False, SWITCH, "Draw the beams as a tree while the search runs.")
    separator: str | None = option(
        None, SEPARATOR, r"End each answer with this, not a line break: '\n---\n', or '\0' for NUL."
    )
    prompt_cache: Path | None = option(
        None, PATH, "Keep the prompt's keys and values in this file for the next run."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.separator and self.json:
            raise UsageError("--json keeps the answers apart itself, so it takes no --separator.")
        if self.watch and (self.json or self.no_stream):
            raise UsageError(
                "--watch shows the search as it runs, so not with --json or --no-stream."
            )
