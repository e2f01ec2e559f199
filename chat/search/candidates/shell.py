"""A shell command that has no terminal to spoil. It is ended with all that it has started, when
its block is left or this process is killed."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

if sys.platform == "win32":
    import ctypes

    import psutil

    _SUSPENDED = 4  # so that it starts nothing before it is in the group
    _EXTENDED_LIMITS, _KILL_ON_CLOSE = 9, (ctypes.c_uint32 * 36)(0, 0, 0, 0, 0x2000)

    @contextmanager
    def running(
        command: str, env: dict[str, str], **streams: Any
    ) -> Iterator[subprocess.Popen[bytes]]:
        system, flags = ctypes.WinDLL("kernel32"), subprocess.CREATE_NO_WINDOW | _SUSPENDED
        env = {"PYTHONIOENCODING": "utf-8"} | env  # or Python would take the local code page
        with subprocess.Popen(
            command, shell=True, env=env, creationflags=flags, **streams
        ) as shell:
            group = system.CreateJobObjectW(None, None)
            try:
                size = ctypes.sizeof(_KILL_ON_CLOSE)
                system.SetInformationJobObject(group, _EXTENDED_LIMITS, _KILL_ON_CLOSE, size)
                if not system.AssignProcessToJobObject(group, int(shell._handle)):
                    raise ctypes.WinError()
                psutil.Process(shell.pid).resume()
                yield shell
            finally:
                system.TerminateJobObject(group, 1)
                system.CloseHandle(group)
                shell.kill()

else:

    @contextmanager
    def running(command: str, **settings: Any) -> Iterator[subprocess.Popen[bytes]]:
        with subprocess.Popen(command, shell=True, start_new_session=True, **settings) as shell:
            try:
                with _watching(shell.pid):
                    yield shell
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(shell.pid, signal.SIGKILL)
                shell.wait()

    @contextmanager
    def _watching(group: int) -> Iterator[None]:
        """The watcher's input ends only if this process does."""
        command = ["/bin/sh", "-c", f"read _; kill -s KILL -- -{group} 2>/dev/null"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as watcher:
            try:
                yield
            finally:
                watcher.kill()
