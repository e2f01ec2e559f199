"""Paths as people type them, and as terminals spell a file that is dropped on them."""

import glob
import os
import re
import shlex
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from beamchat.chat.errors import UsageError
from beamchat.models.files import user_path

_BACKSLASH_ESCAPES = os.sep == "/"  # on Windows a backslash parts folders
_ESCAPED = re.compile(r"\\(\W)")
_NEEDS_ESCAPE = re.compile(r"[^\w./~-]")


def typed_paths(typed: str) -> list[Path]:
    """One path as it stands, spaces and all, or else any number as a shell would read them."""
    whole, paths = user_path(typed), [path for word in _words(typed) for path in _matching(word)]
    if os.path.lexists(whole) or not paths:
        return [whole]
    if len(paths) == 1 or all(map(_is_there, paths)):
        return paths
    if _is_there(paths[0]):
        missing = next(path for path in paths if not _is_there(path))
        raise UsageError(f"There is no file {missing}. Send a message on a line of its own.")
    return [whole]


def unquoted(typed: str) -> str:
    """A name without the quotes or backslashes that a shell would need."""
    words = _words(typed)
    return words[0] if len(words) == 1 and not os.path.lexists(user_path(typed)) else typed


def path_completions(typed: str) -> tuple[str, dict[str, str]]:
    """The last name of a path that is being typed, and what it could become, spelled alike."""
    quote = typed[:1] if typed[:1] in ("'", '"') else ""
    escaping = _BACKSLASH_ESCAPES and not quote and bool(_ESCAPED.search(typed))
    sep = os.sep if typed.rfind(os.sep) > typed.rfind("/") else "/"
    before, slash, last = typed.removeprefix(quote).rpartition(sep)
    folder, start = (_ESCAPED.sub(r"\1", s) if escaping else s for s in (before + slash, last))
    names = []
    with suppress(OSError, ValueError), os.scandir(user_path(folder)) as entries:
        for entry in entries:
            hidden = entry.name.startswith(".") and not start
            if entry.name.startswith(start) and entry.name.isprintable() and not hidden:
                name = _NEEDS_ESCAPE.sub(r"\\\g<0>", entry.name) if escaping else entry.name
                names.append(name + (sep if os.path.isdir(entry) else quote))  # noqa: PTH112
    return last, dict.fromkeys(sorted(names, key=str.casefold), "")


def _words(typed: str) -> list[str]:
    words = shlex.shlex(typed, posix=True)
    words.whitespace_split, words.commenters, words.escape = True, "", "\\" * _BACKSLASH_ESCAPES
    try:
        return list(words)
    except ValueError:  # an apostrophe that opens no quotation
        return [typed]


def _matching(word: str) -> list[Path]:
    """The files that a pattern such as src/*.py stands for, or else the word's own path."""
    path = _path(word)
    if _is_there(path) or "\0" in str(path):
        return [path]
    found = sorted(glob.glob(str(path)))  # noqa: PTH207 (Path.glob takes no absolute pattern)
    return [Path(each) for each in found if Path(each).is_file()] or [path]


def _is_there(path: Path) -> bool:
    """A pattern with ** is followed later, as a folder is."""
    return os.path.lexists(path) or "**" in path.parts


def _path(word: str) -> Path:
    if word.startswith("file://"):
        from urllib.request import url2pathname  # slow to import

        with suppress(OSError, ValueError):
            return Path(url2pathname(urlsplit(word).path))
    return user_path(word)
