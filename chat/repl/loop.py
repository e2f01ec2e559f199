"""`beamchat chat`: reads a line, acts on it, saves, and again."""

import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from beamchat.chat.conversation.store import session_names
from beamchat.chat.display.answer import check_watchable
from beamchat.chat.display.live import echo_off
from beamchat.chat.display.messages import counted, error, notice, report
from beamchat.chat.display.terminal import is_screen, uninterrupted
from beamchat.chat.engine.request import Request
from beamchat.chat.errors import BeamchatError, OutOfMemoryError, UsageError
from beamchat.chat.options.declarations import ModelOptions
from beamchat.chat.options.passages import PassageOptions
from beamchat.chat.repl.frontend import Frontend
from beamchat.chat.repl.lines import line_reader, read_prompted
from beamchat.chat.repl.loader import LoadFailed
from beamchat.chat.repl.settings import ChatSettings
from beamchat.chat.repl.slash import run_command
from beamchat.chat.repl.syntax import Invocation, parse


def run_chat(
    model: ModelOptions,
    search: dict[str, Any],
    settings: ChatSettings,
    with_examples: Callable[[Request], Request] = lambda request: request,
    passages: PassageOptions | None = None,
) -> int:
    """Chat until the input ends. The exit code is 1 if a line of piped input failed."""
    if sys.stdin is None:
        raise UsageError("The chat reads stdin, which is closed. Use `beamchat generate PROMPT`.")
    if settings.watch:
        check_watchable()
    frontend = Frontend(model, search, settings)
    frontend.chat.with_examples = with_examples
    frontend.chat.shelf.options = passages or PassageOptions()
    if frontend.interactive:
        notice(f"{frontend.loader.name}, {counted(frontend.chat.options.beams, 'beam')}")
    _open_conversation(frontend, settings)
    if settings.file:
        from beamchat.chat.engine.loading import load_tasks  # or it would delay every prompt

        files = frontend.attach(settings.file, load_tasks(frontend.loader.options))
        for file in files if frontend.interactive else ():
            notice(f"{file.name} goes with your next message.")
    if frontend.interactive:
        report("")
    try:
        all_went_well = _converse(frontend, _reader(frontend, settings.encoding))
    except LoadFailed as failure:
        raise failure.__cause__ or failure from None
    if frontend.interactive and frontend.is_saved:
        notice(f"Saved as {frontend.file.name!r}. `beamchat chat -c` carries on.")
    status = int(frontend.save_failed or not (all_went_well or frontend.interactive))
    if frontend.loader.busy:
        # Python can't stop a thread, and crashes if it shuts down under one that imports torch.
        sys.stdout.flush()
        os._exit(status)
    return status


def _open_conversation(frontend: Frontend, settings: ChatSettings) -> None:
    if settings.session is not None:
        frontend.open(settings.session, missing_ok=True)
    elif settings.continue_:
        if names := session_names():
            frontend.open(names[0])
        else:
            notice("No conversation is saved yet, so this is a new one.")


def _reader(frontend: Frontend, encoding: str | None) -> Callable[[], str]:
    if not frontend.interactive:
        return line_reader(encoding)
    # On Windows, prompt_toolkit can draw only on standard output.
    if not (is_screen(sys.stdout) or (is_screen(sys.stderr) and sys.platform != "win32")):
        frontend.loader.start()
        notice('Each line is a message. To send or paste several as one, put them between """.')
        return partial(read_prompted, encoding)
    from beamchat.chat.repl.editor import Editor  # only a terminal needs prompt_toolkit

    return Editor(frontend).read


def _converse(frontend: Frontend, read: Callable[[], str]) -> bool:
    all_went_well = True
    while True:
        try:
            try:
                line = read()
            finally:
                editing, frontend.editing = frontend.editing, False
            parsed = parse(line)
            if editing and (isinstance(parsed, Invocation) or not parsed.strip()):
                notice("The last message stays as it was.")
            if not line.strip():
                continue
            try:
                with echo_off(sys.stdin):
                    all_went_well &= _reporting(_act, frontend, parsed, editing)
            finally:
                with uninterrupted():
                    all_went_well &= _reporting(Frontend.save_if_changed, frontend)
        except EOFError:
            if _reporting(frontend.check_unsaved, "Leave") or not frontend.interactive:
                return all_went_well
        except KeyboardInterrupt:
            if not frontend.interactive:
                raise
            notice("Stopped.")
        if frontend.interactive:
            report("")


def _act(frontend: Frontend, parsed: Invocation | str, editing: bool) -> None:
    if isinstance(parsed, Invocation):
        run_command(frontend, parsed)
    elif parsed.strip():
        frontend.say(parsed, replacing=editing)


def _reporting(action: Callable[..., None], *arguments: object) -> bool:
    """Whether the action worked. If not, the user is told why and the chat goes on."""
    try:
        action(*arguments)
    except BeamchatError as failure:
        error(str(failure))
        return False
    except MemoryError:
        error(str(OutOfMemoryError("main")))
        return False
    return True
