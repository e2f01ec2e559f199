"""The far end of `processes.call`. It runs in the peers' environments: standard library only."""

import json
import pkgutil
import re
import resource
import subprocess
import sys
import time
from pathlib import Path


def memory_mb(field: str = "VmHWM", process: int | str = "self") -> float:
    """A process's resident memory: at its peak (VmHWM), or now (VmRSS)."""
    (kilobytes,) = re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
    return int(kilobytes) * 1024 / 1e6


def time_command(command: list[str]) -> dict[str, float]:
    start = time.perf_counter()
    if code := subprocess.call(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL):
        sys.exit(code)
    seconds = time.perf_counter() - start
    kilobytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    return {"seconds": seconds, "peak_mb": kilobytes * 1024 / 1e6}


if __name__ == "__main__":
    row = pkgutil.resolve_name(sys.argv[1])(**json.load(sys.stdin))
    print("\n" + json.dumps(row))
