"""Declares the C kernels. Everything else is in setup.cfg."""

from pathlib import Path

from setuptools import Extension, setup

SOURCES = Path("models/kernels/csrc")

setup(
    ext_modules=[
        Extension(
            "beamchat.models.kernels._native",
            sources=sorted(map(str, SOURCES.rglob("*.c"))),
            depends=sorted(map(str, SOURCES.rglob("*.h"))),
            # The compiler may not fuse multiplies and adds on its own: a row's result must not
            # depend on which variant of a loop it went through.
            extra_compile_args=["-O3", "-std=gnu11", "-ffp-contract=off", "-pthread", "-Wno-psabi"],
            define_macros=[("Py_LIMITED_API", "0x030B0000")],
            py_limited_api=True,
            optional=True,  # without a compiler, the torch kernels do the work
        )
    ]
)
