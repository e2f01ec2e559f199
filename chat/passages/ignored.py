"""What `.gitignore` files ignore, for a walk that never enters an ignored folder.

A rule is matched against one entry, as in git. pathspec also matches all that is below it, so
that `!src/` would bring back src/a.log, and it tries each rule in turn, which is slow.
"""

import os
import re
from collections import defaultdict
from contextlib import suppress
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from beamchat.chat.errors import InputError
from beamchat.chat.textfiles import read_bytes

_NO_RULE = re.compile(r"^#|(?<!\\)\\$")  # a comment, or a backslash with nothing to escape


class _Globs(NamedTuple):
    """Neighbouring lines of one kind."""

    regex: re.Pattern[str]
    negated: bool
    folders_only: bool
    anchored: bool


class IgnoreRules(NamedTuple):
    """Those in force in one folder, strongest first, each with the length of its folder's path."""

    globs: tuple[tuple[int, _Globs], ...] = ()

    @classmethod
    def above(cls, folder: Path) -> "IgnoreRules":
        """Those of a real path's parents in its repository; none if they ignore all of it."""
        rules, chain = cls(), [*reversed(folder.parents), folder]
        tops = [depth for depth, each in enumerate(chain) if os.path.lexists(each / ".git")]
        for inner in chain[tops[-1] + 1 :] if tops else ():
            rules = rules.within(inner.parent)
            if rules.ignore(inner.as_posix(), is_folder=True):
                return cls()
        return rules

    def within(self, folder: Path) -> "IgnoreRules":
        outer = () if os.path.lexists(folder / ".git") else self.globs
        file, content = folder / ".gitignore", b""
        with suppress(OSError, InputError):
            if file.is_file() and not file.is_symlink():  # git follows no such link either
                content = read_bytes(file)
        start = len(folder.as_posix().rstrip("/")) + 1
        return IgnoreRules((*((start, globs) for globs in _parsed(content)), *outer))

    def ignore(self, path: str, *, is_folder: bool) -> bool:
        name = path.rpartition("/")[2]
        for start, (regex, negated, folders_only, anchored) in self.globs:
            if (is_folder or not folders_only) and regex.match(path[start:] if anchored else name):
                return not negated
        return False


@lru_cache(maxsize=256)
def _parsed(content: bytes) -> list[_Globs]:
    from wcmatch import glob

    flags = glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX
    lines = re.split(r"\r?\n", content.decode("utf-8-sig", "surrogateescape"))
    lines = [re.sub(r"(?<!\\) +$", "", line) for line in lines if not _NO_RULE.search(line)]
    parsed = []
    for negated, run in groupby(filter(None, reversed(lines)), lambda line: line[0] == "!"):
        kinds: dict[tuple[bool, bool], list[str]] = defaultdict(list)
        for line in run:
            text = line[negated:].removesuffix("/")
            pattern = re.sub(r"/\*\*$", "/**/*", text).removeprefix("/")  # not the folder itself
            kinds[line.endswith("/"), "/" in text] += glob.translate(pattern, flags=flags)[0]
        for kind, regexes in kinds.items():
            parsed.append(_Globs(re.compile("|".join(regexes) or "(?!)"), negated, *kind))
    return parsed
