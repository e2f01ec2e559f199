"""Runs a model's Python against tests: with limits, in a temporary folder."""

import ast
import doctest
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cache

SECONDS = 3
_LIMITS = f"""
import resource as _r
for _limit, _most in (_r.RLIMIT_CPU, {SECONDS}), (_r.RLIMIT_AS, 2**30), (_r.RLIMIT_FSIZE, 2**20):
    _r.setrlimit(_limit, (_most, _most))
"""
_BLOCK = re.compile(r"^```.*?\n(.*?)(?:^```|\Z)", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Tests:
    """As the value of `check`. Its repr is part of a stored answer's key."""

    source: str

    def __call__(self, code: str) -> bool:
        return runs(f"{code}\n\n{self.source}")


@cache
def runs(program: str) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        try:
            done = subprocess.run(
                [sys.executable, "-I", "-S", "-"],
                input=(_LIMITS + program).encode(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd=folder,
                env={},
                timeout=5 * SECONDS,
            )
        except subprocess.TimeoutExpired:
            return False
    return done.returncode == 0


def code_in(answer: str) -> str:
    """The first fenced block, or all of an answer that has none."""
    return found[1] if (found := _BLOCK.search(answer)) else answer


def tests_from_docstrings(stub: str, solution: str) -> str:
    """An assertion for each `>>>` example, but for those that the reference solution fails."""
    functions = (node for node in ast.parse(stub).body if isinstance(node, ast.FunctionDef))
    tests = []
    for docstring in filter(None, map(ast.get_docstring, functions)):
        try:
            examples = doctest.DocTestParser().get_examples(docstring)
        except ValueError:  # its indentation is not doctest's
            continue
        for example in examples:
            wanted = example.want.partition("\n")[0]
            source = example.source.strip()
            tests.append(f"assert ({source}\n) == ({wanted}\n)" if wanted else f"assert {source}")
    return "\n".join(test for test in tests if Tests(test)(stub + solution))
