"""Runs the installed `beamchat` command."""

import os
import subprocess
import sys
from pathlib import Path

BEAMCHAT = str(Path(sys.executable).with_name("beamchat"))


def beamchat(*args, stdin=b"", env=None, **popen):
    done = subprocess.run(
        [BEAMCHAT, *map(str, args)],
        input=stdin.encode() if isinstance(stdin, str) else stdin,
        capture_output=True,
        env=os.environ | (env or {}),
        timeout=120,
        **popen,
    )
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert "Traceback" not in done.stderr, done.stderr
    return done
