"""The user's own judge of a candidate: a shell command, or a Python function."""

import atexit
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from threading import Event, Lock
from typing import NamedTuple

import numpy as np

from beamchat.chat.errors import InputError
from beamchat.chat.search.candidates.shell import running
from beamchat.chat.search.protocol import Task
from beamchat.models.threads import in_thread, wait_for

MAX_OUTPUT = 1_000_000  # bytes that a command may print, on each stream
_POLL_SECONDS = 0.01
_ENDED = "The check was no longer wanted."
_one_at_a_time = Lock()  # a user's command may well write to a fixed file
_exiting = Event()


class Verdict(NamedTuple):
    passed: bool
    said: str  # the conclusion, if any; or else the complaint


class Checker:
    """Judges each text once. A command runs while the model goes on. A function is called on the
    spot, since what it uses may belong to this thread."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._verdicts: dict[str, Verdict] = {}
        self._running: dict[str, Future[Verdict]] = {}
        self._closed = Event()

    def verdict(self, text: str, wait: bool) -> Verdict | None:
        """None while a command runs that is not waited for."""
        if text not in self._verdicts:
            check = self._task.options.check
            if callable(check):
                self._verdicts[text] = _call(check, text)
            elif verdict := self._from_command(text, wait):
                self._verdicts[text] = verdict
        return self._verdicts.get(text)

    def close(self) -> None:
        """End the command, if one still runs."""
        self._closed.set()

    def _from_command(self, text: str, wait: bool) -> Verdict | None:
        if not (outcome := self._running.get(text)):
            outcome = self._running[text] = in_thread(partial(self._in_turn, text))
        if wait:
            wait_for(outcome)
        return outcome.result() if outcome.done() else None

    def _in_turn(self, text: str) -> Verdict:
        def is_wanted() -> bool:
            return not (self._closed.is_set() or _exiting.is_set())

        with _one_at_a_time:
            return _run(self._task, text, is_wanted) if is_wanted() else Verdict(False, _ENDED)


@atexit.register
def _end_commands() -> None:
    _exiting.set()
    with _one_at_a_time:
        pass


def _call(function: Callable[[str], object], text: str) -> Verdict:
    try:
        value = function(text)
    except Exception as error:  # as a command may crash: an assert is a natural check
        return Verdict(False, f"The check raised {error!r}")
    if value is None or isinstance(value, bool | np.bool_):
        return Verdict(bool(value), "" if value else f"The check returned {value}.")
    return Verdict(True, str(value).strip())


def _run(task: Task, text: str, is_wanted: Callable[[], bool]) -> Verdict:
    """Its streams are files: it needn't read its input, and no stray child can hold a pipe."""
    command, seconds, row = str(task.options.check), task.options.check_timeout, task.row
    try:
        # On Windows, a child that is still dying can keep its files from being removed.
        scratch = tempfile.TemporaryDirectory(prefix="beamchat-", ignore_cleanup_errors=True)
        with scratch as folder, ExitStack() as files:
            given, out, err = (Path(folder, name) for name in ("candidate", "stdout", "stderr"))
            given.write_bytes(text.encode() + b"\n")
            variables = dict(os.environ)
            if row is not None:
                variables["BEAMCHAT_ROW"] = str(path := Path(folder, "row.json"))
                path.write_text(row + "\n", encoding="utf-8")
            with running(
                command,
                stdin=files.enter_context(given.open("rb")),
                stdout=files.enter_context(out.open("wb")),
                stderr=files.enter_context(err.open("wb")),
                env=variables,
            ) as process:
                if complaint := _supervise(process, seconds, (out, err), is_wanted):
                    return Verdict(False, complaint)
            stdout, stderr = (each.read_text("utf-8", "replace").strip() for each in (out, err))
    except OSError as error:
        raise InputError(f"Can't run --check: {error.strerror or error}.") from error
    if process.returncode == 0:
        return Verdict(True, stdout)
    ending = f"The check exited with {process.returncode}"
    return Verdict(False, f"{ending}:\n{stderr or stdout}" if stderr or stdout else f"{ending}.")


def _supervise(
    process: subprocess.Popen[bytes],
    seconds: float,
    outputs: Sequence[Path],
    is_wanted: Callable[[], bool],
) -> str:
    """Wait for the command. Returns the limit that it broke."""
    deadline = time.monotonic() + seconds
    while is_wanted():
        with suppress(subprocess.TimeoutExpired):
            process.wait(_POLL_SECONDS)
        if any(output.stat().st_size > MAX_OUTPUT for output in outputs):
            return f"The check printed more than {MAX_OUTPUT:,} bytes."
        if process.returncode is not None:
            return ""
        if time.monotonic() > deadline:
            return f"The check was ended after {seconds:g} s: see --check-timeout."
    return _ENDED
