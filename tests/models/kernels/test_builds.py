"""The C in other builds than the installed one: for Arm, and under the sanitizers."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest

from beamchat.models.kernels import _native

HERE = Path(__file__).parent
CSRC = HERE.parents[2] / "models/kernels/csrc"
STRICT = ["-std=gnu11", "-ffp-contract=off", "-pthread", "-Wall", "-Wextra", "-Werror", f"-I{CSRC}"]
ARM_COMPILER, ARM_EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"

# Puts the sanitized build in the installed one's place, and gives each matrix an allocation of
# its own, which the sanitizer can guard.
SANITIZED_RUN = """
import sys, numpy, pytest, _native
from beamchat.models import kernels
from beamchat.models.kernels.memory import Arena
kernels._native = sys.modules["beamchat.models.kernels._native"] = _native
Arena.array = lambda self, shape, dtype: numpy.empty(shape, dtype)
sys.exit(pytest.main(["-q", "--capture=no", "-p", "no:cacheprovider", *sys.argv[1:]]))
"""


def exercise(folder, isa, compiler, *runner, source=None, more=()):
    program = folder / isa
    sources = [HERE / "exercise.c", source or CSRC / f"isa/{isa}.c", CSRC / "pool.c"]
    flags = [*STRICT, "-O1", "-DSMALL_BUILD", "-static", f"-DISA=isa_{isa}", *more]
    subprocess.run([compiler, *flags, *sources, "-lm", "-o", program], check=True)
    return np.frombuffer(subprocess.check_output([*runner, program]), np.float32)


@pytest.mark.skipif(
    not (shutil.which(ARM_COMPILER) and shutil.which(ARM_EMULATOR)),
    reason="needs gcc-aarch64-linux-gnu and qemu-user",
)
def test_arm_agrees_with_the_portable_kernels_which_are_held_to_torchs(tmp_path):
    expected = exercise(tmp_path, "portable", "gcc")
    assert np.isfinite(expected).all() and len(expected) > 100_000
    neon = exercise(tmp_path, "neon", ARM_COMPILER, ARM_EMULATOR)
    np.testing.assert_allclose(neon, expected, rtol=1e-4, atol=3e-4)
    assert np.array_equal(exercise(tmp_path, "dotprod", ARM_COMPILER, ARM_EMULATOR), neon)


@pytest.mark.skipif(
    sys.platform != "linux" or "avx2" not in _native.instruction_sets(), reason="needs gcc and AVX2"
)
def test_at_avx512s_sizes_the_kernels_equal_avx2s_to_the_bit(tmp_path):
    sizes = re.findall(r"^#define (\w+) (\w+)", (CSRC / "isa/avx512.c").read_text(), re.MULTILINE)
    flags = ["-mf16c", "-mfma", "-Wno-psabi", *(f"-D{name}={size}" for name, size in sizes)]
    wide = exercise(tmp_path, "avx512", "gcc", source=HERE / "wide.c", more=flags)
    assert len(wide) > 100_000 and np.array_equal(wide, exercise(tmp_path, "avx2", "gcc"))


@pytest.mark.skipif(sys.platform != "linux", reason="preloads gcc's sanitizer library")
def test_the_kernels_pass_their_tests_under_the_sanitizers(tmp_path):
    flags = [
        *STRICT,
        "-O1",
        "-DSMALL_BUILD",
        "-fsanitize=address,undefined",
        "-fno-sanitize-recover=all",
    ]
    flags += ["-shared", "-fPIC", "-DPy_LIMITED_API=0x030B0000", "-isystem"]
    flags += [sysconfig.get_path("include"), "-o", tmp_path / "_native.so"]
    subprocess.run(["gcc", *flags, *CSRC.rglob("*.c"), "-lm"], check=True)
    runtimes = [
        subprocess.check_output(["gcc", f"-print-file-name={library}"], text=True).strip()
        for library in ("libasan.so", "libstdc++.so")
    ]
    env = {"LD_PRELOAD": " ".join(runtimes), "ASAN_OPTIONS": "detect_leaks=0"}
    tests = [HERE / f"test_{name}.py" for name in ("native", "experts", "recurrences")]
    command = [sys.executable, "-P", "-c", SANITIZED_RUN, *tests]
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(tmp_path), os.getenv("PYTHONPATH")]))
    subprocess.run(command, env=os.environ | env, check=True)


@pytest.mark.skipif(sys.platform != "linux", reason="needs gcc's thread sanitizer")
def test_the_pool_has_no_race_as_its_thread_count_changes(tmp_path):
    program, sources = tmp_path / "stress", [HERE / "stress_pool.c", CSRC / "pool.c"]
    subprocess.run(
        ["gcc", *STRICT, "-O1", "-fsanitize=thread", *sources, "-o", program], check=True
    )
    # The sanitizer can't place its shadow memory under some kernels' address randomisation.
    unrandomised = ["setarch", "-R"] if subprocess.call(["setarch", "-R", "true"]) == 0 else []
    subprocess.run([*unrandomised, program], check=True)
