"""Terminals for tests: pyte shows what a user would see."""

import io
import os
import sys
import time
from contextlib import contextmanager, redirect_stderr, redirect_stdout

import pyte

from beamchat.chat.results import Answer, Progress, Result, Timing, Usage

PATIENCE_S = 90
BEAMCHAT = [sys.executable, "-c", "from beamchat.cli import main; main()"]


class Screen(pyte.Screen):
    """A window and its scrollback. pyte has no dim text, so `blink` stands in for it."""

    def __init__(self, columns, lines):
        super().__init__(columns, lines)
        self.scrollback = []
        self.feed = pyte.Stream(self).feed

    def index(self):
        if self.cursor.y == self.lines - 1:
            self.scrollback.append(self._cells(0))
        super().index()

    def select_graphic_rendition(self, *attributes, **_):
        if 38 not in attributes:  # after which numbers are a colour
            attributes = [5 if attribute == 2 else attribute for attribute in attributes]
        super().select_graphic_rendition(*attributes)

    @property
    def cells(self):
        return self.scrollback + [self._cells(y) for y in range(self.lines)]

    @property
    def text(self):
        """Scrollback and window, without the blanks at the ends of rows and at the foot."""
        rows = ("".join(cell.data for cell in row).rstrip(" ") for row in self.cells)
        return "\n".join(rows).rstrip("\n")

    @property
    def window(self):
        return "\n".join(self.text.split("\n")[len(self.scrollback) :])

    def where(self, wanted):
        """The text of the cells that are `wanted`."""
        return "".join(cell.data for row in self.cells for cell in row if wanted(cell))

    @property
    def dimmed(self):
        return self.where(lambda cell: cell.blink)

    def _cells(self, y):
        return [self.buffer[y][x] for x in range(self.columns)]


class Terminal(io.TextIOBase):
    """A stream that draws on a Screen. A real pseudo-terminal gives it a size."""

    encoding = "utf-8"
    _ends = ()

    def __init__(self, columns, lines):
        import pty

        self._ends = pty.openpty()
        self.screen = Screen(columns, lines)
        self.written = ""
        self.resize(columns, lines)

    def resize(self, columns, lines):
        import termios

        termios.tcsetwinsize(self.fileno(), (lines, columns))
        self.screen.resize(lines, columns)

    def write(self, text):
        self.written += text
        self.screen.feed(text.replace("\n", "\r\n"))
        return len(text)

    def isatty(self):
        return True

    def fileno(self):
        return self._ends[1]

    def close(self):
        if not self.closed:
            for end in self._ends:
                os.close(end)
        super().close()


@contextmanager
def on_terminal(columns=40, lines=10):
    """Send stdout and stderr to one terminal."""
    with Terminal(columns, lines) as terminal, redirect_stdout(terminal), redirect_stderr(terminal):
        yield terminal


def result_of(*texts, notices=(), probabilities=None, reasoning=None):
    answers = [
        Answer(
            text=text,
            reasoning=reasoning,
            token_ids=[0],
            logprob=-1.0,
            score=-0.25 * (rank + 1),
            finish_reason="stop",
            probability=probabilities[rank] if probabilities else None,
        )
        for rank, text in enumerate(texts)
    ]
    return Result(
        model="toy",
        backend="toy",
        answers=answers,
        usage=Usage(prompt_tokens=30, reused_tokens=20, completion_tokens=8),
        timing=Timing(load_s=0, prefill_s=0.25, decode_s=0.5, steps=10),
        notices=list(notices),
    )


def events_of(text, step=3, lag=7):
    """A search that settles `text` a few characters at a time."""
    for start in range(0, len(text), step):
        yield Progress(text[start : start + step], text[start + step : start + step + lag])
    yield result_of(text)


class Program:
    """The real `beamchat`, in a pseudo-terminal."""

    def __init__(self, *arguments, columns=80, lines=24, command=BEAMCHAT, **variables):
        import pexpect

        self.screen = Screen(columns, lines)
        self.written = ""
        self.child = pexpect.spawn(
            command[0],
            [*command[1:], *map(str, arguments)],
            dimensions=(lines, columns),
            env=os.environ | {"TERM": "xterm-256color"} | variables,
            encoding="utf-8",
        )
        self.child.delaybeforesend = None
        self.screen.write_process_input = self.child.send  # "where is the cursor?"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.child.close(force=True)

    def type(self, keys):
        self.child.send(keys)

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            alive = self._read()
            assert alive and time.monotonic() < deadline, f"Gave up at:\n{self.screen.text}"

    def wait_for(self, text):
        self.wait_until(lambda: text in self.screen.text)

    def wait_for_prompt(self, after=0):
        """Wait for an empty prompt, drawn after the first `after` characters of output."""

        def is_ready():
            editing = self.written.rfind("\x1b[?2004h") >= after  # paste mode is the editor's
            row = self.screen.display[self.screen.cursor.y]
            return editing and row.startswith(">>> ") and self.screen.cursor.x == 4

        self.wait_until(is_ready)

    def enter(self, keys):
        """Send a line and return the screen from that line to the next prompt."""
        first_row = len(self.screen.scrollback) + self.screen.cursor.y
        self.type(keys + "\r")
        self.wait_for_prompt(after=len(self.written))
        return "\n".join(self.screen.text.split("\n")[first_row:-1]).rstrip()

    def exit_code(self):
        deadline = time.monotonic() + PATIENCE_S
        while self._read():
            assert time.monotonic() < deadline, f"Still running at:\n{self.screen.text}"
        self.child.wait()
        return self.child.exitstatus

    def _read(self):
        import pexpect

        try:
            output = self.child.read_nonblocking(1 << 16, timeout=0.1)
        except pexpect.TIMEOUT:
            return True
        except pexpect.EOF:
            return False
        self.written += output
        self.screen.feed(output)
        return True
