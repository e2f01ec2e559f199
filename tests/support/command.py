"""Runs the installed `beamchat` command."""

import os
import subprocess
import sysconfig
from pathlib import Path

BEAMCHAT = str(Path(sysconfig.get_path("scripts"), "beamchat"))


def beamchat(*args, stdin=b"", env=None, program=(BEAMCHAT,), **popen):
    done = subprocess.run(
        [*program, *map(str, args)],
        input=stdin.encode() if isinstance(stdin, str) else stdin,
        capture_output=True,
        env=os.environ | (env or {}),
        timeout=120,
        **popen,
    )
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert "Traceback" not in done.stderr, done.stderr
    return done
