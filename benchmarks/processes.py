"""Measuring in a new process, so that no library's threads or memory count against another."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks.record import Row

ROOT = Path(__file__).parent.parent
BEAMCHAT = Path(sys.executable).with_name("beamchat")


def call(
    function: str,
    arguments: Row,
    python: Path | str = sys.executable,
    variables: Mapping[str, str] | None = None,
    timeout_s: float | None = None,
) -> Row:
    """What `function`, given as "module:name", returns in a process of its own."""
    try:
        child = subprocess.run(
            [python, "-m", "benchmarks.child", function],
            input=json.dumps(arguments),
            cwd=ROOT,
            env={**os.environ, **(variables or {})},
            timeout=timeout_s,
            capture_output=True,
            text=True,
        )
    except subprocess.TimeoutExpired:
        return {"skipped": f"stopped after {timeout_s:.0f} s"}
    except FileNotFoundError:
        return {"failed": f"{python} is missing: run python -m benchmarks.setup"}
    if child.returncode:
        return _failure(child.returncode, child.stderr)
    row: Row = json.loads(child.stdout.splitlines()[-1])
    return row


def run_command(command: Sequence[object], variables: Mapping[str, str] | None = None) -> Row:
    """The wall time and peak memory of a command, from its start to its exit."""
    with tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        try:
            child = subprocess.Popen(
                [str(word) for word in command],
                env={**os.environ, **(variables or {})},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
            )
        except FileNotFoundError:
            return {"failed": f"{command[0]} is missing"}
        _, status, usage = os.wait4(child.pid, 0)  # unlike Popen.wait, it gives the peak memory
        seconds = time.perf_counter() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode:
            errors.seek(0)
            return _failure(child.returncode, errors.read())
    return {"seconds": seconds, "peak_mb": usage.ru_maxrss / 1024}


def _failure(code: int, stderr: str) -> Row:
    lines = stderr.strip().splitlines()
    return {"failed": lines[-1] if lines else f"exit code {code}", "stderr": lines[-30:]}
