"""Some files' passages in SQLite's full-text index: a cache, which only their user can read."""

import hashlib
import math
import os
import sqlite3
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path, PurePath
from typing import NamedTuple

from beamchat.chat.errors import InputError, MissingExtra
from beamchat.chat.home import cache_folder
from beamchat.chat.passages.terms import defined_names, searchable
from beamchat.chat.prompt.attachments import Attachment
from beamchat.models.files import PRIVATE_FOLDER

VERSION = 1  # of the tables, and of how files are read and cut
INDEXES_KEPT = 16
CHARS_A_COMMIT = 2_000_000  # what Ctrl-C can undo, beside the file in hand
DEFINITION_WEIGHT = 3  # in uses of the name
WAIT_SECONDS = 600  # for another run, which is indexing the same files

_TABLES = """
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS files (id INTEGER PRIMARY KEY, path BLOB UNIQUE, stamp, problem);
CREATE TABLE IF NOT EXISTS passages (id INTEGER PRIMARY KEY, file, line, page, text);
CREATE INDEX IF NOT EXISTS passages_by_file ON passages (file);
CREATE VIRTUAL TABLE IF NOT EXISTS words
    USING fts5(title, text, content = '', tokenize = 'porter unicode61 remove_diacritics 2');
"""


class Hit(NamedTuple):
    id: int
    path: str
    line: int | None
    page: int | None
    text: str


class Index:
    def __init__(self, path: Path) -> None:
        """If `path` can't be written, it lasts only as long as this object."""
        try:
            self._db = _opened(path)
        except (OSError, sqlite3.OperationalError):
            self._db = _connected("")

    def __del__(self) -> None:
        with suppress(AttributeError):
            self._db.close()

    def stale(self, stamps: Mapping[str, str]) -> list[str]:
        """The paths that have to be read. Files that are not among `stamps` are dropped."""
        known = {os.fsdecode(p): s for p, s in self._db.execute("SELECT path, stamp FROM files")}
        with self._db:
            for path in known.keys() - stamps.keys():
                self._remove(path)
        return [path for path, stamp in stamps.items() if known.get(path) != stamp]

    def update(
        self, stamps: Mapping[str, str], read: Callable[[str], Iterable[Attachment]]
    ) -> None:
        """Put each file's passages in the place of those that it had."""
        size = 0
        with self._db:
            for path, stamp in stamps.items():
                file = self._replace(path, stamp)
                try:
                    for passage in read(path):
                        self._add(file, path, passage)
                        size += len(passage.text)
                except InputError as error:
                    problem = str(error).encode(errors="replace").decode()
                    row = (problem, None if isinstance(error, MissingExtra) else stamp, file)
                    self._db.execute("UPDATE files SET problem = ?, stamp = ? WHERE id = ?", row)
                if size > CHARS_A_COMMIT:
                    self._db.commit()
                    size = 0

    def problems(self) -> list[str]:
        found = self._db.execute("SELECT problem FROM files WHERE problem NOT NULL ORDER BY path")
        return [problem for (problem,) in found]

    def texts(self) -> Generator[str, None, None]:
        query = "SELECT text FROM files JOIN passages ON file = files.id ORDER BY path, passages.id"
        with closing(self._db.execute(query)) as rows:
            yield from (text for (text,) in rows)

    def count(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM passages").fetchone()[0])

    def best(self, phrases: Sequence[str], count: int, within: str | None = None) -> list[Hit]:
        """By BM25. Ties go by place, so the order in which files were indexed makes no odds."""
        query = """
            SELECT passages.id, path, line, page, passages.text
            FROM words JOIN passages ON passages.id = words.rowid JOIN files ON files.id = file
            WHERE words MATCH ?1 AND (?2 IS NULL OR path = ?2)
            ORDER BY bm25(words), path, passages.id LIMIT ?3"""
        given = (" OR ".join(map(_quoted, phrases)), within and os.fsencode(within), count)
        rows = self._db.execute(query, given) if phrases else ()
        return [Hit(id, os.fsdecode(path), *rest) for id, path, *rest in rows]

    def coverage(self, phrases: Sequence[str], hits: Sequence[Hit]) -> list[float]:
        """The share of the phrases that each hit has, a rare one counting for more."""
        total, whole, found = self.count(), 0.0, dict.fromkeys((hit.id for hit in hits), 0.0)
        for phrase in phrases:
            rows = self._db.execute("SELECT rowid FROM words(?)", (_quoted(phrase),))
            having = {id for (id,) in rows}
            whole += (weight := math.log((total + 2) / (len(having) + 1)))
            for id in having & found.keys():
                found[id] += weight
        return [share / whole for share in found.values()]

    def _replace(self, path: str, stamp: str) -> int | None:
        self._remove(path)
        given = (os.fsencode(path), stamp)
        return self._db.execute("INSERT INTO files (path, stamp) VALUES (?, ?)", given).lastrowid

    def _add(self, file: int | None, path: str, passage: Attachment) -> None:
        row = (file, passage.line, passage.page, passage.text)
        id = self._db.execute("INSERT INTO passages VALUES (NULL, ?, ?, ?, ?)", row).lastrowid
        given = (id, _title(path, passage.text), searchable(passage.text))
        self._db.execute("INSERT INTO words (rowid, title, text) VALUES (?, ?, ?)", given)

    def _remove(self, path: str) -> None:
        deleting = "DELETE FROM files WHERE path = ? RETURNING id"
        for file in self._db.execute(deleting, (os.fsencode(path),)).fetchall():
            rows = self._db.execute("SELECT id, text FROM passages WHERE file = ?", file)
            self._db.executemany(
                "INSERT INTO words (words, rowid, title, text) VALUES ('delete', ?, ?, ?)",
                ((id, _title(path, text), searchable(text)) for id, text in rows),
            )
            self._db.execute("DELETE FROM passages WHERE file = ?", file)


def index_path(paths: Iterable[Path], encoding: str | None) -> Path:
    """Each set of paths has its own, since how rare a word is depends on all that is indexed."""
    key = ascii([encoding, *sorted(map(os.path.realpath, paths))]).encode()
    return cache_folder() / "indexes" / f"{hashlib.sha256(key).hexdigest()[:32]}.v{VERSION}.sqlite"


def copy_index(source: Path, target: Path) -> None:
    """So that files which another set has too need not be read again."""
    if source.exists() and not target.exists():
        with (
            suppress(OSError, sqlite3.Error),
            closing(_opened(source)) as old,
            closing(_opened(target)) as new,
        ):
            old.backup(new)


@contextmanager
def explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        if not isinstance(error, sqlite3.OperationalError):  # it is damaged
            try:
                path.unlink(missing_ok=True)
            except PermissionError:  # Windows removes no file that is open
                path.write_bytes(b"")
        raise InputError(f"The files' index can't be used: {error}. Try again.") from error


def _opened(path: Path) -> sqlite3.Connection:
    path.parent.mkdir(mode=PRIVATE_FOLDER, parents=True, exist_ok=True)
    path.touch(mode=0o600)
    for old in sorted(path.parent.glob("*.sqlite"), key=os.path.getmtime)[:-INDEXES_KEPT]:
        old.unlink(missing_ok=True)
    try:
        return _connected(path)
    except sqlite3.OperationalError:
        raise
    except sqlite3.DatabaseError:  # it is damaged
        path.write_bytes(b"")
        return _connected(path)


def _connected(path: Path | str) -> sqlite3.Connection:
    db = sqlite3.connect(path, WAIT_SECONDS, isolation_level="IMMEDIATE", check_same_thread=False)
    try:
        db.executescript(_TABLES)
    except sqlite3.Error:
        db.close()
        raise
    return db


def _title(path: str, text: str) -> str:
    name = PurePath(path).stem.encode(errors="replace").decode()
    return searchable(" ".join([name, *defined_names(text) * DEFINITION_WEIGHT]))


def _quoted(phrase: str) -> str:
    """So that no word of a question is an operator."""
    return '"' + phrase.replace('"', " ") + '"'
