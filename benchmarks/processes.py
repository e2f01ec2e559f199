"""Measuring in a new process, so that no library's threads or memory count against another."""

import json
import os
import subprocess
import sys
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
        lines = child.stderr.strip().splitlines() or [f"exit code {child.returncode}"]
        return {"failed": lines[-1], "stderr": lines[-30:]}
    row: Row = json.loads(child.stdout.splitlines()[-1])
    return row


def run_command(command: Sequence[object], variables: Mapping[str, str] | None = None) -> Row:
    """The wall time and peak memory of a command, from its start to its exit."""
    # A process inherits its parent's peak memory, so a small process has to be the parent.
    return call(
        "benchmarks.child:time_command", {"command": [*map(str, command)]}, variables=variables
    )
