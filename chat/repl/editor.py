"""The line editor: history, completion, pasted text and triple quotes."""

import asyncio
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress

from prompt_toolkit import PromptSession
from prompt_toolkit.application import in_terminal
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, is_searching
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.history import InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output import create_output

from beamchat.chat.conversation.store import SavedFile, session_names
from beamchat.chat.display.messages import notice
from beamchat.chat.display.terminal import window_size
from beamchat.chat.errors import InputError
from beamchat.chat.repl.frontend import Frontend
from beamchat.chat.repl.lines import MORE_PROMPT, PROMPT
from beamchat.chat.repl.loader import LoadFailed
from beamchat.chat.repl.slash import completions
from beamchat.chat.repl.syntax import as_typed, is_unfinished

RECALLED_CONVERSATIONS = 10
MENU_ROWS = 8
_HINT = "fg:ansibrightblack"


class Editor:
    def __init__(self, frontend: Frontend) -> None:
        self._frontend = frontend
        self._screen = sys.stdout if sys.stdout.isatty() else sys.stderr
        self._session: PromptSession[str] = PromptSession(
            [("bold", PROMPT)],
            multiline=True,
            prompt_continuation=lambda _, __, wrapped: "" if wrapped else [(_HINT, MORE_PROMPT)],
            placeholder=self._placeholder,
            history=InMemoryHistory(list(_earlier_messages())),
            completer=_CommandCompleter(frontend),
            complete_while_typing=Condition(self._is_typing_command),
            key_bindings=_key_bindings(),
            enable_suspend=True,
            enable_open_in_editor=True,
            output=create_output(self._screen),
        )

    def read(self) -> str:
        """The next message or command; empty after Ctrl-C. Ctrl-D raises EOFError."""
        session, editing = self._session, self._frontend.editing
        try:
            return session.prompt(
                default=as_typed(self._frontend.chat.last_turn().message) if editing else "",
                pre_run=self._on_prompt,
                reserve_space_for_menu=min(MENU_ROWS, window_size(self._screen).lines // 2),
            )
        except KeyboardInterrupt:
            if not session.default_buffer.text and not editing:
                notice("Use Ctrl-D or /exit to leave.")
            return ""

    def _on_prompt(self) -> None:
        self._frontend.loader.start()
        self._session.app.create_background_task(self._report_loading())

    async def _report_loading(self) -> None:
        """Put the loader's notices above the prompt, or end the prompt with its failure."""
        while not self._frontend.loader.done:
            await asyncio.sleep(0.1)
        if self._frontend.loader.has_news:
            try:
                async with in_terminal():
                    self._frontend.loader.engine()
            except LoadFailed as failure:
                if not self._session.app.is_done:
                    self._session.app.exit(exception=failure)

    def _placeholder(self) -> StyleAndTextTuples:
        hint = "Send a message (/help for commands)"
        fits = len(PROMPT + hint) < window_size(self._screen).columns
        return [(_HINT, hint)] if fits and not self._session.app.is_done else []

    def _is_typing_command(self) -> bool:
        return self._session.default_buffer.text.startswith("/")


class _CommandCompleter(Completer):
    def __init__(self, frontend: Frontend) -> None:
        self._frontend = frontend

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterable[Completion]:
        typed, words = completions(self._frontend, document.text_before_cursor)
        return [Completion(word, -len(typed), display_meta=help) for word, help in words.items()]


def _key_bindings() -> KeyBindings:
    keys = KeyBindings()

    @keys.add("enter", filter=~is_searching)
    def send_or_continue(event: KeyPressEvent) -> None:
        if is_unfinished(event.current_buffer.text):
            event.current_buffer.insert_text("\n")
        else:
            event.current_buffer.validate_and_handle()

    @keys.add("escape", "enter")
    def new_line(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text("\n")

    return keys


def _earlier_messages() -> Iterator[str]:
    """History comes from the saved conversations, so deleting one leaves no copy of its text."""
    for name in reversed(session_names()[:RECALLED_CONVERSATIONS]):
        with suppress(InputError):
            yield from (turn.message for turn in SavedFile(name).load().turns)
