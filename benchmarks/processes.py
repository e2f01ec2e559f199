"""Measuring in a new process, so that no library's threads or memory count against another."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks.record import Failure, Row
from benchmarks.workspace import NO_TELEMETRY

ROOT = Path(__file__).parent.parent
BEAMCHAT = Path(sys.executable).with_name("beamchat")

Variables = Mapping[str, str]


def run(
    command: Sequence[object], variables: Variables | None = None, stdin: str = ""
) -> subprocess.CompletedProcess[str]:
    try:
        done = subprocess.run(
            [*map(str, command)],
            input=stdin,
            cwd=ROOT,
            env={**os.environ, **NO_TELEMETRY, **(variables or {})},
            capture_output=True,
            text=True,
            errors="replace",
        )
    except FileNotFoundError:
        raise Failure(f"{command[0]} is missing: run python -m benchmarks.setup") from None
    if done.returncode:
        raise Failure(done.stderr.strip() or f"exit code {done.returncode}")
    return done


def call(
    function: str,
    arguments: Row,
    python: Path | str = sys.executable,
    variables: Variables | None = None,
) -> Row:
    """What `function`, given as "module:name", returns in a process of its own."""
    done = run(
        [python, "-m", "benchmarks.runners.child", function], variables, json.dumps(arguments)
    )
    return json.loads(done.stdout.splitlines()[-1])


def time_command(command: Sequence[object], variables: Variables | None = None) -> Row:
    """The wall time and peak memory of a command, from its start to its exit."""
    # A process inherits its parent's peak memory, so a small process has to be the parent.
    arguments = {"command": [*map(str, command)]}
    return call("benchmarks.runners.child:time_command", arguments, variables=variables)
