"""Puts text on the clipboard of the machine that the user sits at."""

import base64
import os
import subprocess

from beamchat.chat.display.terminal import any_screen
from beamchat.chat.errors import UsageError

MAX_TERMINAL_BYTES = 74_000  # some terminals drop an escape sequence of over 100,000 characters
_WAIT_S = 5
_DESKTOP_PROGRAMS = {  # each with the encoding that it reads; one with no desktop to reach fails
    "pbcopy": "utf-8",
    "wl-copy": "utf-8",
    "xclip -selection clipboard": "utf-8",
    "xsel --clipboard --input": "utf-8",
    "clip.exe": "utf-16",
}


def copy(text: str, what: str) -> str:
    """Returns what can truthfully be said of it: a terminal never says whether it obeyed."""
    remote = "SSH_CONNECTION" in os.environ or "SSH_TTY" in os.environ
    if not remote and any(_ran(run, text.encode(code)) for run, code in _DESKTOP_PROGRAMS.items()):
        return f"Copied {what}."
    # tmux ignores the escape sequence from a program inside it, but sends its own.
    if "TMUX" in os.environ and _ran("tmux load-buffer -w -", text.encode()):
        return f"Copied {what} to tmux's buffer, and to the clipboard if the terminal allows it."
    screen = any_screen()
    if screen is None:
        program = "" if remote else ", and none of pbcopy, wl-copy, xclip and xsel works here"
        raise UsageError(f"Nothing was copied: there is no terminal to ask{program}.")
    if len(text.encode()) > MAX_TERMINAL_BYTES:
        raise UsageError(f"Nothing was copied: a terminal takes {MAX_TERMINAL_BYTES:,} bytes.")
    print(
        f"\x1b]52;c;{base64.b64encode(text.encode()).decode()}\a", end="", file=screen, flush=True
    )
    return f"Asked the terminal to copy {what}. If nothing pastes, it doesn't allow that (OSC 52)."


def _ran(command: str, content: bytes) -> bool:
    try:
        # No pipes for output: xclip and wl-copy leave a process behind, which would hold them open.
        done = subprocess.run(
            command.split(),
            input=content,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=_WAIT_S,
            env=os.environ | {"LC_CTYPE": "UTF-8"},  # pbcopy's encoding
            start_new_session=True,  # or a later Ctrl-C would end that process, and the copy
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired):
        return False
    return done.returncode == 0
