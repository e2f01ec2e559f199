"""The limits that no implementation can pass on this machine."""

import os
import platform
import re
import subprocess
import tempfile
from pathlib import Path

from benchmarks.record import Row

_FLAGS = ["-O3", "-march=native", "-ffp-contract=fast", "-fopenmp"]


def measure_machine(threads: int) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        probe = Path(folder, "probe")
        compiler = os.environ.get("CC", "cc")
        variables = os.environ | {"OMP_NUM_THREADS": str(threads)}
        try:
            source = Path(__file__).with_name("probe.c")
            subprocess.run([compiler, *_FLAGS, source, "-o", probe], check=True)
            read, peak = map(float, subprocess.check_output([probe], env=variables).split())
        except (OSError, subprocess.CalledProcessError) as error:
            return {"failed": str(error)}
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cpu = names[0] if names else platform.machine()
    return {"cpu": cpu, "threads": threads, "read_gb_per_s": read, "peak_gflops": peak}
