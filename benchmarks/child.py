"""The far end of `processes.call`. It runs in the peers' environments: standard library only."""

import json
import pkgutil
import re
import sys
from pathlib import Path


def memory_mb(field: str = "VmHWM") -> float:
    """This process's resident memory: at its peak (VmHWM), or now (VmRSS)."""
    (kilobytes,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kilobytes) / 1024


if __name__ == "__main__":
    row = pkgutil.resolve_name(sys.argv[1])(**json.load(sys.stdin))
    print("\n" + json.dumps(row))
