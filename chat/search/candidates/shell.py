"""A shell command that can be ended with all that it has started, and has no terminal to spoil."""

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
                yield shell
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(shell.pid, signal.SIGKILL)
                shell.wait()
