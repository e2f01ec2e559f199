"""The user's own judge of a candidate: a shell command, or a Python function."""

import atexit
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import cache, partial
from pathlib import Path
from threading import Event, Lock, Thread
from typing import NamedTuple

import numpy as np

from beamchat.chat.errors import InputError
from beamchat.chat.search.candidates.shell import running
from beamchat.chat.search.protocol import Task

MAX_OUTPUT = 1_000_000  # bytes that a command may print, on each stream
_POLL_SECONDS = 0.01
_INTERRUPTED = "The check was interrupted."


class Verdict(NamedTuple):
    passed: bool
    said: str  # the conclusion, if any; or else the complaint


def checker(task: Task) -> Callable[[str, bool], Verdict | None] | None:
    """Given a text and whether to wait, it has a verdict, or None for now. Each text is judged
    once. A function is called on the spot, since what it uses may belong to this thread."""
    check, seconds = task.options.check, task.options.check_timeout
    if check is None:
        return None
    if isinstance(check, str):
        started = cache(lambda text: _Background(partial(_run, check, seconds, task.row, text)))
        return lambda text, wait: started(text).verdict(wait)
    called = cache(partial(_call, check))
    return lambda text, wait: called(text)


class _Background:
    """A command that runs while the model goes on. Ctrl-C ends it, and so does our exit."""

    _one_at_a_time = Lock()  # a user's command may well write to a fixed file

    def __init__(self, run: Callable[[Event], Verdict]) -> None:
        self._unwanted, self._outcome = Event(), Future[Verdict]()
        self._thread = Thread(target=self._work, args=[run], daemon=True)
        atexit.register(self._end)
        self._thread.start()

    def verdict(self, wait: bool) -> Verdict | None:
        try:
            while wait and self._thread.is_alive():
                self._thread.join(_POLL_SECONDS)  # on Windows, an endless wait is deaf to Ctrl-C
        except BaseException:
            self._end()
            raise
        return self._outcome.result() if self._outcome.done() else None

    def _work(self, run: Callable[[Event], Verdict]) -> None:
        try:
            with self._one_at_a_time:
                self._outcome.set_result(run(self._unwanted))
        except Exception as error:
            self._outcome.set_exception(error)
        atexit.unregister(self._end)

    def _end(self) -> None:
        self._unwanted.set()
        self._thread.join(1)  # longer only if it still waits for its turn


def _call(function: Callable[[str], object], text: str) -> Verdict:
    try:
        value = function(text)
    except Exception as error:  # as a command may crash: an assert is a natural check
        return Verdict(False, f"The check raised {error!r}")
    if value is None or isinstance(value, bool | np.bool_):
        return Verdict(bool(value), "" if value else f"The check returned {value}.")
    return Verdict(True, str(value).strip())


def _run(command: str, seconds: float, row: str | None, text: str, unwanted: Event) -> Verdict:
    """Its streams are files: it needn't read its input, and no stray child can hold a pipe."""
    if unwanted.is_set():
        return Verdict(False, _INTERRUPTED)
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
                if complaint := _supervise(process, seconds, (out, err), unwanted):
                    return Verdict(False, complaint)
            stdout, stderr = (each.read_text("utf-8", "replace").strip() for each in (out, err))
    except OSError as error:
        raise InputError(f"Can't run --check: {error.strerror or error}.") from error
    if process.returncode == 0:
        return Verdict(True, stdout)
    ending = f"The check exited with {process.returncode}"
    return Verdict(False, f"{ending}:\n{stderr or stdout}" if stderr or stdout else f"{ending}.")


def _supervise(
    process: subprocess.Popen[bytes], seconds: float, outputs: Sequence[Path], unwanted: Event
) -> str:
    """Wait for the command. Returns the limit that it broke."""
    deadline = time.monotonic() + seconds
    while not unwanted.is_set():
        with suppress(subprocess.TimeoutExpired):
            process.wait(_POLL_SECONDS)
        if any(output.stat().st_size > MAX_OUTPUT for output in outputs):
            return f"The check printed more than {MAX_OUTPUT:,} bytes."
        if process.returncode is not None:
            return ""
        if time.monotonic() > deadline:
            return f"The check was ended after {seconds:g} s: see --check-timeout."
    return _INTERRUPTED
