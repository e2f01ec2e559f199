"""pypdf's reader, with limits on what a small file may unpack to, and on the time that it takes."""

import io
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pypdf import PageObject, PdfReader
from pypdf.errors import LimitReachedError
from pypdf.generic import DictionaryObject, StreamObject

from beamchat.chat.errors import InputError
from beamchat.chat.prompt.limits import MAX_PROMPT_BYTES

MAX_UNPACKED = 64 << 20
MAX_PAGE_BYTES = 8 << 20  # pypdf's time grows faster than a page's size
MAX_SECONDS = 60.0  # of processor time, for what sizes don't show, such as fonts read on each page

_PLAIN_STRING = re.compile(rb"\(([^()\\]*)\)")
_DRAWS = re.compile(rb"(/[^\s/]+)\s+Do\b")


class BoundedReader(PdfReader):
    """pypdf carries on after most errors, ours too. So a refusal is kept, for `check` to repeat."""

    def __init__(self, content: bytes, source: str) -> None:
        self._source = source
        self._deadline = time.thread_time() + MAX_SECONDS
        self._refusal: InputError | None = None
        self._opened: set[int] = set()
        self._unpacked = 0
        super().__init__(io.BytesIO(content))

    def get_object(self, indirect_reference: Any) -> Any:
        """Every stream comes through here: pages, fonts, and those that hold other objects."""
        self.check()
        found = super().get_object(indirect_reference)
        if isinstance(found, StreamObject) and id(found) not in self._opened:
            self._opened.add(id(found))
            self._unpacked += len(self._data(found))
            self._require_unpacked(self._unpacked)
        return found

    def measure(self) -> None:
        """Refuse early. Unpacking takes a hundredth of the time that extracting text does."""
        total = strings = 0
        for number, page in enumerate(self.pages, 1):
            size = 0
            for content in self._contents(page):
                size, total = size + len(content), total + len(content)
                self._require_unpacked(total)
                if size > MAX_PAGE_BYTES:
                    self._refuse(f"unpacks, on page {number}, to more than", MAX_PAGE_BYTES)
                strings += sum(len(found[1]) for found in _PLAIN_STRING.finditer(content))
                self.require_text(strings)

    def require_text(self, size: int) -> None:
        if size > MAX_PROMPT_BYTES:
            self._refuse("has more text than", MAX_PROMPT_BYTES)
        self.check()

    def check(self) -> None:
        if not self._refusal and time.thread_time() > self._deadline:
            self._refusal = InputError(
                f"{self._source} takes longer to read than the limit of {MAX_SECONDS:g} seconds. "
                "Give a part of it."
            )
        if self._refusal:
            raise self._refusal

    def _require_unpacked(self, size: int) -> None:
        if size > MAX_UNPACKED:
            self._refuse("unpacks to more than", MAX_UNPACKED)

    def _refuse(self, excess: str, limit: int) -> None:
        message = f"{self._source} {excess} the limit of {limit >> 20} MB. Give a part of it."
        self._refusal = self._refusal or InputError(message)
        self.check()

    def _data(self, stream: Any) -> bytes:
        """Nothing for an image, which is never unpacked, or for damage, which pypdf meets later."""
        if isinstance(stream, StreamObject) and entry(stream, "/Subtype") != "/Image":
            with suppress(Exception):
                try:
                    return stream.get_data()
                except LimitReachedError:  # pypdf's own, for one stream, which is above ours
                    self._refuse("unpacks to more than", MAX_UNPACKED)
        self.check()
        return b""

    def _contents(self, page: PageObject) -> Iterator[bytes]:
        contents = entry(page, "/Contents")
        parts = (
            (each.get_object() for each in contents) if isinstance(contents, list) else [contents]
        )
        for part in parts:
            yield from self._with_drawn(self._data(part), page, ())

    def _with_drawn(self, content: bytes, owner: Any, within: tuple[int, ...]) -> Iterator[bytes]:
        """A content, and those with text that it draws: pypdf reads them again at each use."""
        yield content
        drawable = entry(entry(owner, "/Resources"), "/XObject")
        for found in _DRAWS.finditer(content):
            drawn = entry(drawable, found[1].decode("latin-1"))
            inner = self._data(drawn)
            if id(drawn) not in within and (b"BT" in inner or b"Do" in inner):
                yield from self._with_drawn(inner, drawn, (*within, id(drawn)))


def entry(holder: Any, key: str) -> Any:
    """A dictionary's value, or None: in a damaged file, anything can be in a dictionary's place."""
    if not isinstance(holder, DictionaryObject) or key not in holder:
        return None
    return holder[key]  # unlike `get`, this follows a reference
