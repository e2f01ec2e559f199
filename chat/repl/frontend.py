"""One run of `beamchat chat`: a chat, the file that it is saved in, and how it is shown."""

import gc
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from beamchat.chat.conversation.alternatives import Listing
from beamchat.chat.conversation.chat import Chat
from beamchat.chat.conversation.record import Conversation
from beamchat.chat.conversation.shelf import near
from beamchat.chat.conversation.store import SavedFile
from beamchat.chat.conversation.substance import Substance
from beamchat.chat.display.answer import (
    Events,
    Interrupted,
    run_search,
    show_answer,
    write_plain,
    write_rows,
)
from beamchat.chat.display.candidates import tally
from beamchat.chat.display.layout.page import Page, text_rows
from beamchat.chat.display.live import LiveArea
from beamchat.chat.display.messages import (
    counted,
    cut_off_notice,
    excerpt,
    notice,
    one_line,
    report,
    stats_line,
)
from beamchat.chat.display.ranking import compared_rows, whole_rows
from beamchat.chat.display.sources import indexing
from beamchat.chat.display.terminal import is_screen, window_size
from beamchat.chat.engine.tasks import Tasks
from beamchat.chat.errors import BeamchatError, InputError, ModelError
from beamchat.chat.options.declarations import ModelOptions
from beamchat.chat.prompt.attachments import Attachment
from beamchat.chat.repl.loader import Loader, LoadFailed
from beamchat.chat.repl.settings import ChatSettings
from beamchat.chat.results import Result
from beamchat.chat.search.candidates.conclusion import gist

if TYPE_CHECKING:
    from beamchat.chat.engine.engine import Engine


class Frontend:
    def __init__(self, model: ModelOptions, search: dict[str, Any], settings: ChatSettings) -> None:
        self.interactive = sys.stdin.isatty()
        self.autosave = not settings.no_save
        self.stats = settings.stats
        self.chat = Chat(self.engine, search, notice)
        self.chat.watch = settings.watch
        self.chat.set_system(model.system)
        self.file = SavedFile()
        # The chat holds the system prompt, so that /system can change it or take it away.
        self.loader = Loader(replace(model, system=None))
        self.editing = False  # the next line, if it is a message, replaces the last one
        self.chat.shelf.encoding, self.chat.shelf.meter = settings.encoding, indexing
        self._given_system = model.system
        self._saved = self.chat.conversation
        self.save_failed = False  # the last time that it was tried
        self._warned: tuple[str, Conversation] | None = None
        self.separator = settings.separator
        self.styled = self.interactive and is_screen(sys.stdout) and not self.separator

    def engine(self) -> "Engine":
        return self._loaded(self.loader)

    def switch_model(self, name: str) -> None:
        """The old model goes only once the new one has loaded."""
        if self.loader.busy:
            self.engine()
        # Template variables were meant for the first model, and another may not know them.
        options = replace(self.loader.options.with_model(name), template_var_optional=True)
        try:
            self._loaded(loader := Loader(options))
        except (LoadFailed, BeamchatError) as failure:
            cause = failure.__cause__ if isinstance(failure, LoadFailed) else failure
            if not isinstance(cause, BeamchatError | MemoryError):
                raise
            reason = str(cause) or "There is not enough memory for both models."
            raise ModelError(f"{reason}\n{self.loader.name} still answers.") from cause
        self.loader = loader
        self.chat.model_changed()
        gc.collect()  # an engine's parts refer to each other

    def attach(self, paths: Sequence[Path], tasks: Tasks) -> list[Attachment]:
        """Returns the files that are new to the chat, and go whole with its next message."""
        before = self.chat.files
        if (files := self.chat.attach(paths, tasks)) is None:
            names = excerpt(", ".join(map(str, paths)), 200)
            notice(f"Each message is looked up in {names}, and the model sees the best passages.")
        for file in filter(before.__contains__, files or ()):
            notice(f"The chat has {file.name} already, and it has not changed.")
        return [file for file in files or () if file not in before]

    def open(self, name: str, *, missing_ok: bool = False) -> None:
        self.check_unsaved("Give /load")
        file = SavedFile(name)
        conversation = file.load(missing_ok=missing_ok)
        if conversation.system is None:
            conversation = replace(conversation, system=self._given_system)
        elif self._given_system not in (None, conversation.system):
            notice("This conversation keeps its own system prompt. /system changes it.")
        self._switch_to(file, conversation)
        if conversation.turns and self.interactive:
            notice(f"Carrying on with {name!r} after {counted(len(conversation.turns), 'turn')}:")
            notice(f">>> {conversation.turns[-1].message}")
            self.show_text(conversation.turns[-1].answer)
            if conversation.files:
                notice(f"Files in view: {', '.join(file.name for file in conversation.files)}")
            if conversation.paths:
                notice(f"Searched: {', '.join(str(near(path)) for path in conversation.paths)}")

    def check_unsaved(self, action: str) -> None:
        """Refuse to drop what could not be saved, unless the same is asked for a second time."""
        if self.save_failed:
            with suppress(InputError):
                self.save_if_changed()
        asked = (action, self.chat.conversation)
        if self.save_failed and asked != self._warned:
            self._warned = asked
            way_out = f" /save tries again. {action} once more to drop them."
            raise InputError(
                "The latest changes to this chat are not saved." + way_out * self.interactive
            )

    def clear(self) -> None:
        self._switch_to(SavedFile(), Conversation(system=self.chat.conversation.system))

    @property
    def is_saved(self) -> bool:
        return self.file.in_use and self.chat.conversation == self._saved

    def save_if_changed(self) -> None:
        conversation = self.chat.conversation
        self.save_failed &= conversation != self._saved  # /undo may have taken the change back
        worth_a_file = conversation.turns or self.file.in_use or self.file.is_named
        if self.autosave and worth_a_file and conversation != self._saved:
            self.save()

    def save(self, name: str | None = None) -> None:
        file, conversation = self.file, self.chat.conversation
        known_as = name or (file.name if file.is_named or file.in_use else None)
        try:
            if name is None:
                file.save(conversation)
            else:
                file.save_as(name, conversation)
        except InputError:
            self.save_failed = conversation != self._saved
            raise
        self._saved, self.save_failed = conversation, False
        if known_as not in (None, file.name):
            notice(f"{known_as!r} was changed elsewhere, so this chat is saved as {file.name!r}.")

    def say(self, message: str, *, replacing: bool = False) -> None:
        try:
            self.chat.say(message, self._stream, replacing=replacing)
        except Interrupted as interruption:
            if interruption.shown:
                self.chat.keep(message, interruption.shown, replacing=replacing)
            raise

    def reopen(self) -> None:
        notice(f"Your next message replaces: {excerpt(self.chat.last_turn().message, 50)}")
        self.editing = True

    def search_again(self, events: Events) -> Result:
        result = run_search(events, visible=self.interactive or self.chat.watch)
        self._report(result)
        return result

    def show_text(self, answer: str) -> None:
        if self.styled and not self.chat.options.code:
            write_rows(text_rows(answer, window_size(sys.stdout)))
        else:
            write_plain(answer + (self.separator or "\n"))

    def show_listing(self, listing: Listing) -> None:
        if self.styled:
            answers, size = listing.alternatives, window_size(sys.stdout)
            write_rows(
                compared_rows(answers, size.columns) if listing.close else whole_rows(answers, size)
            )
            return
        for rank, (text, score) in enumerate(listing.alternatives, start=1):
            ended = text + self.separator if self.separator else one_line(text) + "\n"
            write_plain(f"{rank}\t{'' if score is None else f'{score:.3f}'}\t{ended}")

    def show_substance(self, substance: Substance) -> None:
        line = f"{tally(substance.votes, naming=True)}."
        if gist(substance.conclusion) != gist(substance.votes[0] or ""):
            line += f" This answer says {excerpt(substance.conclusion, 40)}."
        report(line)

    def _loaded(self, loader: Loader) -> "Engine":
        if self.styled and not loader.done:
            with LiveArea(sys.stdout) as area:
                area.draw([], Page().live("Loading the model…", area.size))
                loader.wait()
        return loader.engine()

    def _stream(self, events: Events) -> Result:
        result = show_answer(
            events,
            self.chat.options,
            watch=self.chat.watch,
            plain=not self.styled,
            separator=self.separator,
        )
        if self.interactive:
            cut_off_notice(result, "/set max_new_tokens N")
        self._report(result)
        return result

    def _report(self, result: Result) -> None:
        if self.stats:
            notice(stats_line(result))

    def _switch_to(self, file: SavedFile, conversation: Conversation) -> None:
        self.file, self._saved, self.save_failed = file, conversation, False
        self.chat.open(conversation)
