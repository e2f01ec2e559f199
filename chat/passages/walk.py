"""The files that some paths stand for. A path is a file, a folder or a pattern."""

import io
import os
import re
import stat
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import count, islice
from pathlib import Path

from beamchat.chat.errors import InputError, Notify
from beamchat.chat.passages.ignored import IgnoreRules
from beamchat.chat.prompt.documents import HTML_SUFFIXES, SAVE_AS
from beamchat.chat.prompt.documents.word import WORD_SUFFIXES
from beamchat.chat.textfiles import MAX_BYTES, decode

MAX_FILES = 20_000
MAX_TOTAL_BYTES = 1 << 30
MAX_ENTRIES = 200_000  # looked at under one path, so that a disk of photos is refused soon too

_WILDCARD = re.compile(r"[*?]|\[.+\]")
# Controls, line separators, bidirectional overrides, and bytes that are not UTF-8.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_DOCUMENTS = {".pdf", *WORD_SUFFIXES, *HTML_SUFFIXES, *SAVE_AS}
_TEXT = re.compile(
    r"\.(txt|md|rst|tex|[ct]sv|jsonl?|ya?ml|toml|ini|cfg|xml|css|sql|sh|pyi?|[jt]sx|js|[ch](pp)?"
    r"|cc|cs|java|kt|go|rs|rb|php|swift)"
)
_BINARY = re.compile(
    r"\.(png|jpe?g|gif|webp|heic|bmp|ico|tiff?|svg|mp[34]|m4a|wav|flac|ogg|mov|mkv|avi|webm|zip"
    r"|t?gz|bz2|xz|zst|7z|rar|tar|jar|whl|iso|dmg|exe|dll|so|dylib|[ao]|class|pyc|wasm|[ot]tf"
    r"|woff2?|sqlite3?|np[yz]|pt|safetensors|gguf|onnx|parquet)"
)


@dataclass(frozen=True)
class FoundFile:
    path: Path
    name: str  # as shown to the model and in sources; distinct within one call
    named: bool  # the user gave this very file, not a folder or a pattern that holds it


def find_files(paths: Iterable[Path], notify: Notify) -> list[FoundFile]:
    """Each real file once, in the order of the paths, and sorted within each."""
    files: dict[tuple[int, int], FoundFile] = {}
    size = 0
    for path in paths:
        for file, status in _files_of(path, notify):
            identity = status.st_dev, status.st_ino
            if identity not in files:
                files[identity] = file
                size += status.st_size if status.st_size <= MAX_BYTES else 0  # it won't be read
            elif file.named and not files[identity].named:
                files[identity] = file
            if len(files) > MAX_FILES:
                raise _too_much(path, f"{MAX_FILES:,} files")
            if size > MAX_TOTAL_BYTES:
                raise _too_much(path, f"{MAX_TOTAL_BYTES >> 30} GB of files")
    return _told_apart(list(files.values()))


def _too_much(path: Path, limit: str) -> InputError:
    return InputError(
        f"{path} goes past the limit of {limit}. Give a smaller folder, or a narrower pattern."
    )


def _files_of(path: Path, notify: Notify) -> Iterator[tuple[FoundFile, os.stat_result]]:
    root = path
    for each in (path, *path.parents):  # a name that exists is meant as it stands
        if os.path.lexists(each):
            break
        if _WILDCARD.search(each.name):
            root = each.parent
    try:
        status = root.stat()
    except (OSError, ValueError) as error:  # ValueError: a character that no path can have
        raise InputError(f"Can't read {root}: {getattr(error, 'strerror', error)}.") from error
    if root == path and not stat.S_ISDIR(status.st_mode):
        yield FoundFile(path, _short_name(path), named=True), status
    else:
        yield from _FolderWalk(root, path, notify).files()


def _short_name(path: Path) -> str:
    """The folders of a short path tell src/a.py from old/a.py; those of a long one tell nothing."""
    is_long = path.is_absolute() or ".." in path.parts
    return _absolute(path).name if is_long else path.as_posix()


def _absolute(path: Path) -> Path:
    return Path(os.path.normpath(path.absolute()))  # links keep the names that the user knows


def _told_apart(files: list[FoundFile]) -> list[FoundFile]:
    """A name that several have gets as many of its folders as set it apart, or else a number."""
    names = [_UNPRINTABLE.sub("\ufffd", file.name) for file in files]
    while True:
        uses, before = Counter(names), names.copy()
        for at, (file, name) in enumerate(zip(files, before, strict=True)):
            if uses[name] > 1 and file.name != file.path.as_posix():
                longer = Path(*_absolute(file.path).parts[-len(Path(name).parts) - 1 :])
                names[at] = _UNPRINTABLE.sub("\ufffd", longer.as_posix())
        if names == before:
            break
    distinct: dict[str, FoundFile] = {}
    for file, name in zip(files, names, strict=True):
        if name in distinct:
            numbered = (f"{name} ({number})" for number in count(2))
            name = next(each for each in numbered if each not in uses and each not in distinct)
        distinct[name] = file if name == file.name else replace(file, name=name)
    return list(distinct.values())


class _FolderWalk:
    """Through the folder `root`, for the pattern that the rest of `path` is, or for everything."""

    def __init__(self, root: Path, path: Path, notify: Notify) -> None:
        self._root, self._path, self._notify = root, path, notify
        self._real = root.resolve()
        self._parts = path.parts[len(root.parts) :] or ("**",)
        self._entries = 0
        self._left_out: Counter[str] = Counter()

    def files(self) -> Iterator[tuple[FoundFile, os.stat_result]]:
        shown = _short_name(self._root)
        prefix, found = "" if shown in ("", ".") else f"{shown}/", False
        for relative, entry in self._matches():
            try:
                if status := self._readable(entry):
                    found = True
                    yield FoundFile(self._root / relative, prefix + relative, named=False), status
            except OSError as error:
                self._cannot_read(relative, error)
        if found:
            return
        if causes := ", ".join(f"{number:,} {why}" for why, number in self._left_out.items()):
            raise InputError(
                f"{self._path} has nothing to read. Left out: {causes}. Name a file to read it."
            )
        if self._path == self._root:
            raise InputError(f"{self._path} has no files.")
        raise InputError(f"No file matches {self._path}.")

    def _matches(self) -> Iterator[tuple[str, os.DirEntry[str]]]:
        """A folder's own files come before its folders. No link to a folder is entered."""
        pending = [("", {0}, IgnoreRules.above(self._real))]
        while pending:
            folder, places, rules = pending.pop()
            rules, inner = rules.within(self._real / folder), []
            for entry in self._listing(folder):
                relative, is_folder = folder + entry.name, entry.is_dir(follow_symlinks=False)
                reached = self._advance(places, entry.name)
                if not (reached - {len(self._parts)} if is_folder else len(self._parts) in reached):
                    continue
                if entry.name.startswith((".", "~$")):  # Office's lock files are hidden by a flag
                    self._left_out["hidden"] += 1
                elif rules.ignore(entry.path.replace(os.sep, "/"), is_folder=is_folder):
                    self._left_out["ignored by .gitignore"] += 1
                elif is_folder:
                    inner.append((f"{relative}/", reached - {len(self._parts)}, rules))
                else:
                    yield relative, entry
            pending += reversed(inner)

    def _advance(self, places: set[int], name: str) -> set[int]:
        """How many of the pattern's parts may be used up after one more name."""
        reached = set()
        for place in places:
            while self._parts[place] == "**" and place + 1 < len(self._parts):
                reached.add(place)
                place += 1
            if self._parts[place] == "**":
                reached |= {place, place + 1}
            elif name == self._parts[place] or fnmatchcase(name, self._parts[place]):
                reached.add(place + 1)
        return reached

    def _listing(self, folder: str) -> list[os.DirEntry[str]]:
        try:
            with os.scandir(self._real / folder) as listing:
                entries = list(islice(listing, MAX_ENTRIES + 1))
        except OSError as error:
            if not folder:
                raise InputError(f"Can't read {self._root}: {error.strerror}.") from error
            self._cannot_read(folder, error)
            return []
        self._entries += len(entries)
        if self._entries > MAX_ENTRIES:
            raise _too_much(self._path, f"{MAX_ENTRIES:,} names to look through")
        return sorted(entries, key=lambda entry: entry.name)

    def _readable(self, entry: os.DirEntry[str]) -> os.stat_result | None:
        """Its status, unless it is left out."""
        if entry.is_symlink() and not self._leads_inside(entry):
            why = "linked to elsewhere"
        elif not stat.S_ISREG((status := os.stat(entry)).st_mode):  # noqa: PTH116
            why = "not a regular file"
        elif not status.st_size:
            why = "empty"
        elif _is_binary(entry):
            why = "binary"
        else:
            return status
        self._left_out[why] += 1
        return None

    def _leads_inside(self, link: os.DirEntry[str]) -> bool:
        """To what is there, and is not hidden."""
        target = Path(os.path.realpath(link))
        if not target.is_relative_to(self._real) or not target.exists():
            return False
        return not any(part.startswith(".") for part in target.relative_to(self._real).parts)

    def _cannot_read(self, relative: str, error: OSError) -> None:
        self._left_out["unreadable"] += 1
        self._notify(f"Can't read {self._root / relative}: {error.strerror}. It is left out.")


def _is_binary(entry: os.DirEntry[str]) -> bool:
    suffix = os.path.splitext(entry.name)[1].lower()  # noqa: PTH122 (a Path for each is slow)
    if suffix in _DOCUMENTS or _TEXT.fullmatch(suffix):
        return False
    if _BINARY.fullmatch(suffix):
        return True
    with open(entry, "rb") as file:  # noqa: PTH123
        head = file.read(8192)
    if b"\0" not in head or head.startswith(b"%PDF-"):
        return False
    try:  # only UTF-16 and UTF-32 are rid of their zeros by decoding
        return "\0" in "".join(decode(io.BufferedReader(io.BytesIO(head)), entry.name))
    except InputError:
        return True
