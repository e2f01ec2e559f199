"""The files that some paths name: read whole if they are short enough, and else searched."""

import dataclasses
import functools
import hashlib
import itertools
import os
import stat
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

from beamchat.chat.errors import InputError, Notify
from beamchat.chat.options.passages import PassageOptions
from beamchat.chat.passages.index import Index, copy_index, explaining, index_path
from beamchat.chat.passages.ranking import Ranker
from beamchat.chat.passages.split import passages_of
from beamchat.chat.passages.walk import FoundFile, find_files
from beamchat.chat.prompt.attachments import Attachment
from beamchat.chat.prompt.documents import HTML_SUFFIXES, read_document

NOT_SAID = "The files don't seem to say"

# Given the bytes to read in all, it yields what takes the bytes that have been read.
Meter = Callable[[int], AbstractContextManager[Callable[[int], None]]]


class Findings(NamedTuple):
    passages: tuple[Attachment, ...]  # best first
    declined: str | None  # the notice, if there are none


def unmetered(_: int) -> AbstractContextManager[Callable[[int], None]]:
    return nullcontext(lambda _: None)


class Library:
    """It sees the files as they were when it was made, or last refreshed."""

    def __init__(
        self,
        paths: Sequence[Path],
        options: PassageOptions,
        notify: Notify,
        encoding: str | None = None,
        meter: Meter = unmetered,
        but: Iterable[Path] = (),
    ) -> None:
        """Folders and patterns are taken without the files in `but`."""
        self._paths, self.options, self._but = paths, options, {*map(os.path.realpath, but)}
        self._encoding, self._meter = encoding, meter
        self._notify = functools.cache(notify)  # a file may be read both whole and for the index
        self._path = index_path(paths, encoding)
        self._lock = threading.RLock()
        self._index: Index | None = None
        self._read: dict[str, Attachment] = {}  # while it was open whether they would fit
        self._ranker: Ranker | None = None
        self.refresh()

    def refresh(self) -> None:
        found = ((os.path.realpath(f.path), f) for f in find_files(self._paths, self._notify))
        self._files = {path: file for path, file in found if file.named or path not in self._but}
        self._is_current = False

    @property
    def all_named(self) -> bool:
        return all(file.named for file in self._files.values())

    def whole(self, may_fit: Callable[[Iterable[str]], bool]) -> list[Attachment] | None:
        """The files, unless `may_fit` finds them too long. It reads no further than it must."""
        with self._lock, explaining(self._path):
            if self._path.exists():  # it has their text, and a PDF is slow to read
                with closing(self._indexed().texts()) as texts:
                    if not may_fit(texts):
                        return None
            files: list[Attachment] = []
            return files if may_fit(self._reading(files)) else None

    def search(self, question: str, earlier: Sequence[str] = ()) -> Findings:
        with self._lock, explaining(self._path):
            hits, relevance, least = self._ranking().ranked(self._indexed(), question, earlier)
        passages = tuple(
            Attachment(self._files[path].name, text, line, ((0, page),) if page else ())
            for _, path, line, page, text in hits
            if path in self._files  # another run may have seen the folder later
        )
        declined = f"{NOT_SAID}: " + (
            f"the best passage has a relevance of {relevance:.2f}, below --min-relevance {least:g}."
            if relevance
            else "no passage has any of the question's words."
        )
        return Findings(passages, None if passages else declined)

    def prepare(self, *parts: "Library") -> None:
        """Do what the first question would wait for. The `parts` have some of the same files."""
        with self._lock, explaining(self._path):
            for part in parts:
                copy_index(part._path, self._path)
                self._read = part._read | self._read
            self._indexed()
            self._ranking()

    def digest(self) -> str:
        """Of what the files hold, and are called."""
        with self._lock, explaining(self._path), closing(self._indexed().texts()) as texts:
            return digest_of(itertools.chain((each.name for each in self._files.values()), texts))

    def _ranking(self) -> Ranker:
        if not self._ranker or self._ranker.options != self.options:
            self._ranker = Ranker(self.options, self._notify)
        return self._ranker

    def _reading(self, files: list[Attachment]) -> Iterator[str]:
        """Adds each file to `files` as it yields its text."""
        problems = []
        for path, file in self._files.items():
            try:
                # Whoever names a page may be asking about its markup. The index has what it shows.
                markup = file.named and file.path.suffix.lower() in HTML_SUFFIXES
                document = self._document(path, file, markup=markup)
                self._read |= {} if markup else {path: document}
            except InputError as error:
                problems.append(str(error))
                continue
            if document.text:
                files.append(document)
                yield document.text
        self._tell(problems, bool(files))

    def _document(self, path: str, file: FoundFile, *, markup: bool = False) -> Attachment:
        document = self._read.get(path) or read_document(
            file.path, file.name, self._encoding, self._notify, markup=markup
        )
        if file.named and not document.text:
            raise InputError(f"{file.name} is empty.")
        return dataclasses.replace(document, name=file.name)

    def _tell(self, problems: Sequence[str], others_remain: bool) -> None:
        if not others_remain:
            raise InputError("\n".join(problems[:5]) or "The files have no text.")
        for problem in problems:
            self._notify(f"{problem.splitlines()[0]} It is left out.")

    def _indexed(self) -> Index:
        if self._index and self._is_current:
            return self._index
        index = self._index = self._index or Index(self._path)
        stamps = {path: self._stamp(path, file) for path, file in self._files.items()}
        sizes = {path: _size(path) for path in index.stale(stamps)}
        done = 0
        with self._meter(sum(sizes.values())) as show:

            def read(path: str) -> Iterator[Attachment]:
                nonlocal done
                before, done, chars = done, done + sizes[path], 0
                document = self._document(path, self._files[path])
                for passage in passages_of(document):
                    chars += len(passage.text)
                    show(before + sizes[path] * chars // len(document.text))
                    yield passage

            index.update({path: stamps[path] for path in sizes}, read)
        self._read = {path: each for path, each in self._read.items() if not Path(path).is_file()}
        self._tell(index.problems(), index.count() > 0)
        self._is_current = True
        return index

    def _stamp(self, path: str, file: FoundFile) -> str:
        """Whatever changes with a file. A pipe can be read only once, so it is kept."""
        with suppress(OSError):
            if stat.S_ISREG((found := file.path.stat()).st_mode):
                return f"{found.st_size} {found.st_mtime_ns} {found.st_ctime_ns} {found.st_ino}"
        self._read[path] = document = self._document(path, file)
        return digest_of([document.text])


def digest_of(texts: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for text in texts:
        digest.update(f"{text}\0".encode())
    return digest.hexdigest()[:16]


def _size(path: str) -> int:
    with suppress(OSError):
        return Path(path).stat().st_size
    return 0
