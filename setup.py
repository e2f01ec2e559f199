"""Declares the C kernels. Everything else is in setup.cfg."""

import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

SOURCES = Path("models/kernels/csrc")
KERNELS = Extension(
    "beamchat.models.kernels._native",
    sources=sorted(map(str, SOURCES.rglob("*.c"))),
    depends=sorted(map(str, SOURCES.rglob("*.h"))),
    # The compiler may not fuse multiplies and adds on its own: a row's result must not
    # depend on which variant of a loop it went through.
    extra_compile_args=["-O3", "-g0", "-std=gnu11", "-ffp-contract=off", "-pthread", "-Wno-psabi"],
    define_macros=[("Py_LIMITED_API", "0x030B0000")],
    py_limited_api=True,
    optional=True,  # without a compiler, the torch kernels do the work
)


class SideBySide(build_ext):
    """Compiles the instruction sets' files at once. setuptools would take them in turn."""

    def build_extensions(self):
        compile_files = self.compiler.compile

        def compile_each(sources, **settings):
            with ThreadPoolExecutor() as pool:
                built = pool.map(lambda source: compile_files([source], **settings), sources)
            return [path for paths in built for path in paths]

        self.compiler.compile = compile_each
        super().build_extensions()


class WithZig(build_ext):
    """For Windows, where MSVC can't compile GNU C and GCC can misalign vectors on the stack.

    pip fetches Zig for the build. It holds clang, MinGW's headers and pthreads, and makes the
    same module on any system: `make test-windows` runs this on Linux.
    """

    def build_extension(self, extension):
        module = Path(self.get_ext_fullpath(extension.name)).with_name("_native.pyd")
        linked = Path(self.build_temp, module.name)  # its import library stays out of the wheel
        for folder in (module.parent, linked.parent):
            self.mkpath(str(folder))
        cpu = {"win-amd64": "x86_64", "win-arm64": "aarch64"}.get(self.plat_name, "x86")
        command = [*zig_cc(f"{cpu}-windows-gnu", linked), "-lpython3"]
        command += [f"-I{folder}" for folder in self.include_dirs]
        self.spawn(command + [f"-L{folder}" for folder in self.library_dirs])
        self.copy_file(str(linked), str(module))


def zig_cc(target, output):
    """With a target named, Zig compiles for its oldest CPU, and not for this one."""
    command = [sys.executable, "-m", "ziglang", "cc", "-target", target, "-shared", "-s"]
    command += [f"-D{name}={value}" for name, value in KERNELS.define_macros]
    return [*command, *KERNELS.extra_compile_args, *KERNELS.sources, "-o", str(output)]


if __name__ == "__main__":
    builder = WithZig if sysconfig.get_platform().startswith("win") else SideBySide
    setup(cmdclass={"build_ext": builder}, ext_modules=[KERNELS])
