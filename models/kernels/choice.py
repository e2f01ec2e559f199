"""Picks the backend, the device and the number of threads."""

import importlib.util
import math
import os
import platform
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from beamchat.models.errors import ModelError, require_package
from beamchat.models.kernels.protocol import Kernels

_HOW_TO_BUILD = {
    "darwin": "Get a C compiler with `xcode-select --install`, then reinstall beamchat",
    "win32": "Reinstall beamchat with `pip install -v`, which fetches Zig's C compiler itself",
}.get(sys.platform, "Install a C compiler and Python's headers, then reinstall beamchat")
_SAME_RESULTS = {"native-avx512": "native-avx2", "native-dotprod": "native-neon"}
_MAX_THREADS = 256  # as in pool.h


@dataclass(frozen=True)
class Backend:
    device: str
    instruction_set: str | None  # None for torch
    threads: int

    @property
    def name(self) -> str:
        return f"native-{self.instruction_set}" if self.instruction_set else f"torch-{self.device}"

    @property
    def arithmetic(self) -> str:
        """A name that backends share if their results agree to the bit."""
        return _SAME_RESULTS.get(self.name, self.name)

    def precision(self, saved_as: str, *, blocks: bool = False) -> str:
        """The type of keys and values, given that of the weights and whether they are in blocks.

        On torch it is that of the activations too.
        """
        if self.instruction_set and blocks:  # the weights are far coarser than 16 bits already
            return "float16"
        return "float32" if self.device == "cpu" else saved_as

    def kernels(self, saved_as: str, *, blocks: bool = False) -> Kernels:
        if self.instruction_set:
            from beamchat.models.kernels.native import NativeKernels

            precision = self.precision(saved_as, blocks=blocks)
            return NativeKernels(self.instruction_set, self.threads, precision)
        import torch

        from beamchat.models.kernels.reference import TorchKernels

        torch.set_num_threads(self.threads)
        return TorchKernels(self.device, self.precision(saved_as))


def choose_backend(
    backend: str,
    device: str,
    threads: int | None,
    notify: Callable[[str], None],
    *,
    quantized: bool = False,
) -> Backend:
    """Left to choose, it passes over mps, and for `quantized` weights cuda: torch widens those."""
    if backend == "torch" or device not in ("auto", "cpu"):
        require_package("torch", "--backend torch" if backend == "torch" else f"--device {device}")
    if device == "auto":
        gpus: tuple[str, ...] = ("cuda", "mps")
        if backend == "native" or (backend == "auto" and _instruction_set()):
            gpus = () if backend == "native" or quantized else ("cuda",)
        device = next(filter(_available, gpus), "cpu")
    elif device != "cpu" and not _available(device):
        raise ModelError(f"torch finds no {device} device here. Use --device cpu.")
    instruction_set = None
    if device == "cpu" and backend != "torch":
        instruction_set = _instruction_set()
        if not instruction_set and (backend == "native" or not importlib.util.find_spec("torch")):
            raise ModelError(f"The native kernels are not built. {_HOW_TO_BUILD}.")
        if not instruction_set:
            notify(f"Using torch: the faster native kernels are not built. {_HOW_TO_BUILD}.")
    return Backend(device, instruction_set, threads or usable_cores())


def _instruction_set() -> str | None:
    try:
        from beamchat.models.kernels import _native
    except ImportError:
        return None
    usable = _native.instruction_sets()
    wanted = os.environ.get("BEAMCHAT_ISA") or usable[0]
    if wanted not in usable:
        raise ModelError(f"BEAMCHAT_ISA is {wanted!r}, but this CPU runs {', '.join(usable)}.")
    return wanted


def _available(device: str) -> bool:
    """Importing torch takes seconds, so it is only asked where there may be such a device."""
    if not (package := importlib.util.find_spec("torch")):
        return False
    if device == "mps":
        plausible = sys.platform == "darwin" and platform.machine() == "arm64"
    elif sys.platform == "win32":
        system = Path(os.environ["SYSTEMROOT"], "System32")
        has_driver = (system / "nvcuda.dll").exists() or any(system.glob("amdhip64*.dll"))
        libraries = Path(package.origin or "").parent / "lib"  # PyPI's torch has neither of these
        is_built = (libraries / "c10_cuda.dll").exists() or (libraries / "c10_hip.dll").exists()
        plausible = has_driver and is_built
    else:
        drivers = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")  # NVIDIA, WSL, ROCm
        plausible = any(Path(driver).exists() for driver in drivers)
    if not plausible:
        return False
    import torch

    return bool((torch.backends.mps if device == "mps" else torch.cuda).is_available())


def usable_cores(system: Path = Path("/sys")) -> int:
    """Physical cores within this process's affinity and its container's quota."""
    if sys.platform == "win32":
        import psutil

        allowed = len(psutil.Process().cpu_affinity())
        return min(psutil.cpu_count(logical=False) or allowed, allowed)
    if sys.platform == "darwin":  # an efficiency core would hold each loop up with its last task
        names = ["hw.perflevel0.physicalcpu", "hw.physicalcpu"]  # an older Mac lacks the first
        found = subprocess.run(["/usr/sbin/sysctl", "-n", *names], capture_output=True, check=False)
        if counts := found.stdout.split():
            return int(counts[0])
    affinity = getattr(os, "sched_getaffinity", None)
    cpus = affinity(0) if affinity else range(os.cpu_count() or 1)
    cores = len(cpus)
    with suppress(OSError):  # two threads of one core share its multipliers and its path to memory
        siblings = "devices/system/cpu/cpu{}/topology/thread_siblings_list"
        cores = len({(system / siblings.format(cpu)).read_text() for cpu in cpus})
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # v2, v1
        with suppress(OSError, ValueError):
            words = " ".join((system / "fs/cgroup" / file).read_text() for file in files).split()
            quota, period = map(int, words)
            if quota > 0:
                cores = min(cores, math.ceil(quota / period))
    return min(cores, _MAX_THREADS)
