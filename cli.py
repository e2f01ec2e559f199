"""The `beamchat` process: its standard streams and its exit code.

Nothing is imported before `main` can catch Ctrl-C. The commands are in chat/command_line.py.
"""

import gc
import io
import os
import sys


def main() -> None:
    try:
        _prepare_streams()
        status = _run()
    except KeyboardInterrupt:
        status = 130
    gc.freeze()  # or Python would take a fifth of a second to look for garbage on its way out
    sys.exit(status)


def _prepare_streams() -> None:
    # Else the first file that we open would get a closed stream's number, and what is meant for it.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    nowhere = os.fdopen(descriptor, "w", errors="replace")
    sys.stdout, sys.stderr = sys.stdout or nowhere, sys.stderr or nowhere
    if sys.platform == "win32":
        _prepare_windows_streams()
        os.environ.setdefault("HF_HUB_DISABLE_SYMLINKS_WARNING", "1")  # copies serve as well
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe gets the exact text in any locale
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="replace")


if sys.platform == "win32":

    def _prepare_windows_streams() -> None:
        """Windows calls NUL a terminal, and gives pipes CRLF and the local code page."""
        import colorama

        for stream in filter(None, (sys.__stdin__, sys.__stdout__, sys.__stderr__)):
            if isinstance(getattr(stream.buffer, "raw", stream.buffer), io.FileIO):  # no console
                stream.reconfigure(encoding="utf-8", errors=stream.errors, newline="\n")
                stream.isatty = lambda: False
        colorama.just_fix_windows_console()  # which acts on escape sequences only when asked to


def _run() -> int:
    """Run a command, and turn every expected failure into a message and an exit code."""
    from beamchat.chat.display.terminal import discard, is_closed_pipe, uninterrupted

    with uninterrupted():  # an interrupted import can lose Ctrl-C, or make another error of it
        import click

        from beamchat.chat.command_line import commands
        from beamchat.chat.display.messages import error
        from beamchat.chat.errors import BeamchatError, OutOfMemoryError, UsageError

    try:
        # On Windows, Click would expand a prompt's *, ? and $NAME.
        status = commands.main(None, "beamchat", standalone_mode=False, windows_expand_args=False)
        sys.stdout.flush()
        return status or 0
    except click.Abort:
        return 130
    except click.ClickException as failure:
        message, status = f"{failure.format_message()} See --help.", failure.exit_code
    except BeamchatError as failure:
        message, status = str(failure), 2 if isinstance(failure, UsageError) else 1
    except MemoryError:
        message, status = str(OutOfMemoryError("main")), 1
    except OSError as failure:
        discard(sys.stdout)
        if is_closed_pipe(failure):
            return 0
        culprit = failure.filename or "Writing the output"
        message, status = f"{culprit}: {failure.strerror or failure}.", 1
    error(message)
    return status


def __getattr__(name: str) -> object:
    """The Click group, for those who run it themselves."""
    if name != "commands":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from beamchat.chat.command_line import commands

    return commands
