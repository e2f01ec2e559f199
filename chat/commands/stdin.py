"""The text that is piped to a command that takes one prompt."""

import errno
import sys
import threading

from beamchat.chat.display.messages import notice
from beamchat.chat.errors import InputError
from beamchat.chat.textfiles import read_stream

QUIET_WAIT_S = 1.5


def read_stdin(encoding: str | None) -> str:
    """All of stdin; nothing if it is closed or a terminal."""
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    # A job runner may leave stdin open for ever, and we can't tell that from a slow writer.
    hint = "Waiting for stdin to end. If nothing is piped in, give --no-stdin."
    timer = threading.Timer(QUIET_WAIT_S, notice, [hint])
    try:
        timer.start()
        return read_stream(sys.stdin.buffer, "stdin", encoding, notice)
    except OSError as error:
        if error.errno == errno.EBADF:  # nohup leaves it open for writing only
            return ""
        raise InputError(f"Can't read stdin: {error.strerror}. --no-stdin skips it.") from error
    finally:
        timer.cancel()
