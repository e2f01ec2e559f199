"""setup.py's flags with other compilers and for other systems: `make test-systems`."""

import os
import runpy
import struct
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
TOOLS = Path(os.environ["TOOLS"], "bin")
BUILD = runpy.run_path(str(ROOT / "setup.py"))
WORKFLOW = ROOT / ".github/workflows/wheels.yml"
# What each file begins with: Mach-O's mark and CPU, or ELF's.
TARGETS = {
    "aarch64-macos": (0, struct.pack("<II", 0xFEEDFACF, 0x0100000C)),
    "x86_64-macos": (0, struct.pack("<II", 0xFEEDFACF, 0x01000007)),
    "aarch64-linux-gnu": (16, struct.pack("<HH", 3, 183)),
}
IN_ITS_PLACE = """
import sys, pytest, _native
from beamchat.models import kernels
kernels._native = sys.modules["beamchat.models.kernels._native"] = _native
sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", *sys.argv[1:]]))
"""


def build(target, module):
    """With Zig's clang, and this Python's headers: the limited API is alike on all of them."""
    _, *command = BUILD["zig_cc"](target, module)
    command += ["-Wall", "-Wextra", "-Werror", "-isystem", sysconfig.get_path("include")]
    command += ["-undefined", "dynamic_lookup"] * target.endswith("macos")
    subprocess.run([TOOLS / "python", *command], cwd=ROOT, check=True)
    return module.read_bytes()


def test_the_kernels_pass_their_tests_when_clang_builds_them(tmp_path):
    build("native", tmp_path / "_native.so")
    names = ("native", "experts", "recurrences", "choice")
    tests = [Path(__file__).with_name(f"test_{name}.py") for name in names]
    path = os.pathsep.join(filter(None, [str(tmp_path), os.getenv("PYTHONPATH")]))
    command = [sys.executable, "-P", "-c", IN_ITS_PLACE, *tests]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, check=True)


@pytest.mark.parametrize("target", TARGETS)
def test_the_kernels_compile_and_link(tmp_path, target):
    module, (offset, mark) = build(target, tmp_path / "_native.so"), TARGETS[target]
    assert module[offset:].startswith(mark) and b"PyInit__native" in module
    assert (b"dotprod" if target.startswith("aarch64") else b"avx2") in module


def test_the_workflow_fits_githubs_schema():
    schema = ["--builtin-schema", "vendor.github-workflows"]
    subprocess.run([TOOLS / "check-jsonschema", *schema, WORKFLOW], check=True)


@pytest.mark.parametrize(
    ("system", "cpus", "wheels"),
    [
        ("linux", "x86_64,aarch64", {"manylinux_x86_64", "manylinux_aarch64"}),
        ("macos", "x86_64,arm64", {"macosx_x86_64", "macosx_arm64"}),
        ("windows", "AMD64,x86", {"win_amd64"}),
    ],
)
def test_each_system_gets_its_wheels(system, cpus, wheels):
    flags = ["--print-build-identifiers", "--platform", system, "--archs", cpus]
    listed = subprocess.check_output([TOOLS / "cibuildwheel", *flags], cwd=ROOT, text=True)
    assert set(listed.split()) == {f"cp311-{wheel}" for wheel in wheels}
