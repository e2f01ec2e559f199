"""Declares the C kernels. Everything else is in setup.cfg."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

SOURCES = Path("models/kernels/csrc")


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


setup(
    cmdclass={"build_ext": SideBySide},
    ext_modules=[
        Extension(
            "beamchat.models.kernels._native",
            sources=sorted(map(str, SOURCES.rglob("*.c"))),
            depends=sorted(map(str, SOURCES.rglob("*.h"))),
            # The compiler may not fuse multiplies and adds on its own: a row's result must not
            # depend on which variant of a loop it went through.
            extra_compile_args=[
                "-O3",
                "-g0",
                "-std=gnu11",
                "-ffp-contract=off",
                "-pthread",
                "-Wno-psabi",
            ],
            define_macros=[("Py_LIMITED_API", "0x030B0000")],
            py_limited_api=True,
            optional=True,  # without a compiler, the torch kernels do the work
        )
    ],
)
