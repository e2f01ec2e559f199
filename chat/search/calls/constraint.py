"""Holds calls to the model's syntax, the tools' names and their schemas.

The text so far may have several readings: a name may begin a longer one, and a line break may be
part of a value or of the tag that ends it. Each is a thread, which waits for a fixed text or is
within a value. Tagged arguments are put into JSON as they come, so one check serves both forms.
"""

import functools
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from beamchat.chat.search.calls.arguments import Arguments, no_arguments_yet
from beamchat.chat.search.constraints.base import Constraint
from beamchat.chat.search.constraints.spelling import Spelling
from beamchat.chat.search.scores import Ids, Mask
from beamchat.chat.tools.offer import Tool, ToolOffer
from beamchat.chat.tools.syntax import MARKER, CallSyntax, Ending, shared_start

Made = tuple[tuple[Tool, bytes], ...]  # the finished calls, with their arguments as JSON
Threads = list["_Fixed | _Value"]

_TO_ESCAPE = re.compile(rb'["\\\0-\x1f]')
_PYTHON_WORDS = {b"true": "True", b"false": "False", b"null": "None"}  # as Jinja writes them
_LONGEST_OVERHANG = 8  # bytes that a value's last token may have of the text after it


@dataclass(frozen=True)
class _Fixed:
    """With nothing left to wait for, the calls are complete."""

    rest: str  # a character for each byte or control token
    made: Made
    then: Callable[[], Threads]

    def read(self, text: str) -> Threads:
        if len(text) < len(self.rest):
            return [replace(self, rest=self.rest[len(text) :])] * self.rest.startswith(text)
        if not (self.rest and text.startswith(self.rest)):
            return []
        return _read(self.then(), text[len(self.rest) :])

    def tokens(self, spelling: Spelling, begun: bytes = b"") -> Iterator[int]:
        """Those with text that may come next, and that start with `begun`."""
        for character in self.rest:
            if character > "\xff":
                return
            if (tokens := spelling.tokens.get(begun := begun + bytes([ord(character)]))) is None:
                return
            yield from tokens
        for thread in self.then():
            if isinstance(thread, _Fixed):
                yield from thread.tokens(spelling, begun)


@dataclass(frozen=True)
class _Value:
    """A whole JSON object."""

    arguments: Arguments
    made: Made
    then: Callable[[Arguments], Threads]  # what may follow, if it ends here

    def allowed(self) -> Mask:
        return self.arguments.json.allowed()

    def forced(self) -> tuple[int, ...]:
        """Up to a brace, which may share its token with the text after it."""
        spellings = self.arguments.json.spelling.token_bytes
        return tuple(takewhile(lambda t: b"}" not in spellings[t], self.arguments.json.forced()))

    def after(self, token: int) -> Threads:
        if not (longer := self.arguments.after(token)):
            return []
        return self.then(longer) if longer.json.complete else [replace(self, arguments=longer)]


class _Member(_Value):
    """A tagged value that is no string."""

    def after(self, token: int) -> Threads:
        if not (longer := self.arguments.after(token)):
            return []
        place, begun = longer.json.place, longer.json.begun
        if place.depth > 1:
            return [replace(self, arguments=longer)]
        if place.depth and place.at_key:
            return self.then(longer) if not begun and longer.text[-1:] in b"]}" else []
        if not begun or begun.startswith(b'"'):
            return []
        return [*(self.then(longer) if place.after(begun) else ()), replace(self, arguments=longer)]


@dataclass(frozen=True)
class _Bare(_Value):
    """A tagged string, which has no quotation marks and no escapes."""

    end: bytes  # as JSON would have it

    def allowed(self) -> Mask:
        spelling, allowed = self.arguments.json.spelling, super().allowed()
        allowed[_tokens_to_escape(spelling)] = bool(self.arguments.plus(b"\\"))
        return allowed

    def after(self, token: int) -> Threads:
        text = self.arguments.json.spelling.token_bytes[token]
        longer = self.arguments.plus(_escaped(text)) if text else None
        if not longer or self.end in longer.text[-len(self.end) - len(_escaped(text)) :]:
            return []
        return replace(self, arguments=longer).with_ends()

    def with_ends(self) -> Threads:
        closed = self.arguments.plus(b'"')
        return [*(self.then(closed) if closed else ()), self]


class CallGrammar:
    """Each method gives the threads that wait for one part. A schema is compiled when it is met."""

    def __init__(self, spelling: Spelling, syntax: CallSyntax, offer: ToolOffer) -> None:
        self.spelling, self._syntax, self._offer = spelling, syntax, offer
        self.markers = dict(syntax.markers)
        self.characters = {id: character for character, id in syntax.markers}
        tagging = syntax.tagging
        self._value_end = shared_start(tagging.next_key, *syntax.ending) if tagging else ""
        following = (self._value_end, tagging.to_value) if tagging else syntax.ending
        self.overhangs = _overhangs(spelling, following)

    def start(self, space: str = "") -> "Calls":
        opening = self._syntax.opening
        opening = opening if MARKER.match(opening) else space + opening
        return Calls(self, _expect(opening, (), lambda: self._names(())))

    def _names(self, made: Made) -> Threads:
        syntax = self._syntax
        if syntax.tagging:
            lead = shared_start(syntax.to_arguments, *syntax.tagging.bare)
        else:
            lead = syntax.to_arguments.removesuffix(" ")  # a space goes with the token after it
        return [
            thread
            for tool in self._offer.allowed
            for thread in _expect(
                tool.name + lead, made, functools.partial(self._arguments, tool, made, len(lead))
            )
        ]

    def _arguments(self, tool: Tool, made: Made, read: int) -> Threads:
        """`read` characters have come since the name."""
        syntax, rest = self._syntax, self._syntax.to_arguments[read:]
        if syntax.tagging:
            empty = no_arguments_yet(self.spelling, tool)
            ends = self._ends(tool, made, syntax.tagging.bare, read, empty.plus(b"{}"))
            return ends + self._keys(tool, made, rest, empty.plus(b'{"'))
        then = functools.partial(self._ends, tool, made, syntax.ending, 0)
        return [_Value(no_arguments_yet(self.spelling, tool, rest), made, then)]

    def _ends(
        self, tool: Tool, made: Made, ending: Ending, read: int, whole: Arguments | None
    ) -> Threads:
        if whole is None:
            return []
        call = tool, whole.text.strip()
        may_go_on = self._offer.parallel and call not in made  # a repeat begins a loop
        made = (*made, call)
        threads = _expect(ending.closing[read:], made, lambda: [_Fixed("", made, list)])
        if may_go_on and ending.between is not None:
            threads += _expect(ending.between[read:], made, lambda: self._names(made))
        return threads

    def _keys(self, tool: Tool, made: Made, lead: str, opened: Arguments | None) -> Threads:
        """`opened` ends in a key's first quotation mark."""
        if opened is None or (tagging := self._syntax.tagging) is None:
            return []

        def value(keyed: Arguments | None, key: str = "") -> Threads:
            ready = keyed and keyed.plus(b": ")
            if not ready:
                return []
            return _expect(key + tagging.to_value, made, lambda: self._values(tool, made, ready))

        if (keys := opened.json.place.choices) is None:
            free = _Bare(opened, made, value, _escaped(tagging.to_value.encode()))
            return _expect(lead, made, lambda: [free])
        return [
            t for key in sorted(keys) for t in value(opened.plus(key[1:]), lead + json.loads(key))
        ]

    def _values(self, tool: Tool, made: Made, ready: Arguments) -> Threads:
        def then(written: Arguments) -> Threads:
            onward = functools.partial(self._after_value, tool, made, written)
            ends = dict.fromkeys([self._value_end, self._value_end.lstrip()])
            return [thread for end in ends for thread in _expect(end, made, onward)]

        def spelled(word: str, value: bytes) -> Threads:
            written = ready.plus(value)
            return _expect(word, made, lambda: then(written)) if written else []

        threads = [t for value, word in _PYTHON_WORDS.items() for t in spelled(word, value)]
        if (listed := ready.json.place.choices) is not None:
            words = (json.loads(each) if each[:1] == b'"' else each.decode() for each in listed)
            return threads + [t for pair in zip(words, listed, strict=True) for t in spelled(*pair)]
        threads.append(_Member(ready, made, then))
        if opened := ready.plus(b'"'):
            end = _escaped(self._value_end.lstrip().encode())
            threads += _Bare(opened, made, then, end).with_ends()
        return threads

    def _after_value(self, tool: Tool, made: Made, written: Arguments) -> Threads:
        syntax, read = self._syntax, len(self._value_end)
        lead = syntax.tagging.next_key[read:] if syntax.tagging else ""
        ends = self._ends(tool, made, syntax.ending, read, written.plus(b"}"))
        return ends + self._keys(tool, made, lead, written.plus(b', "'))


class Calls(Constraint):
    def __init__(self, grammar: CallGrammar, threads: Threads) -> None:
        self._grammar = grammar
        # Readings that wait for the same text differ only in a value's type or its last line break.
        distinct: dict[object, _Fixed | _Value] = {}
        for thread in threads:
            distinct.setdefault(thread.rest if isinstance(thread, _Fixed) else id(thread), thread)
        self._threads = list(distinct.values())
        self._fixed = [thread for thread in self._threads if isinstance(thread, _Fixed)]
        self.complete = any(not thread.rest for thread in self._fixed)

    @property
    def made(self) -> Made:
        return self._threads[0].made

    def allowed(self) -> Mask:
        grammar, spelling = self._grammar, self._grammar.spelling
        allowed = np.zeros_like(spelling.has_text)
        for thread in self._threads:
            if isinstance(thread, _Value):
                allowed |= thread.allowed()
        allowed[grammar.overhangs.tokens[allowed[grammar.overhangs.heads]]] = True
        for thread in self._fixed:
            allowed[list(thread.tokens(spelling))] = True
            if (marker := grammar.markers.get(thread.rest[:1])) is not None:
                allowed[marker] = True
        return allowed

    def after(self, token: int) -> "Calls | None":
        grammar, spelling, threads = self._grammar, self._grammar.spelling, Threads()
        text = grammar.characters.get(token) or spelling.token_bytes[token].decode("latin-1")
        for thread in self._threads if text else ():
            if isinstance(thread, _Fixed):
                threads += thread.read(text)
                continue
            for head, overhang in grammar.overhangs.splits.get(token, ()):
                threads += _read(thread.after(head), overhang)
            threads += thread.after(token)
        return Calls(grammar, threads) if threads else None

    def after_text(self, text: str) -> "Calls | None":
        threads = _read(self._threads, _characters(text))
        return Calls(self._grammar, threads) if threads else None

    def forced(self) -> tuple[int, ...]:
        if len(self._fixed) < len(self._threads):
            [first, *others] = self._threads
            return first.forced() if type(first) is _Value and not others else ()
        text = shared_start(*(thread.rest for thread in self._fixed))
        if (marker := self._grammar.markers.get(text[:1])) is not None:
            return (marker,)
        plain, *marked = MARKER.split(text)
        if not plain.isascii():  # it may begin within a character
            return ()
        tokens = self._grammar.spelling.encode_what_it_can(plain)
        return tuple(tokens if marked else tokens[:-1])  # the last may take in what follows


def _expect(text: str, made: Made, then: Callable[[], Threads]) -> Threads:
    return [_Fixed(_characters(text), made, functools.cache(then))] if text else then()


def _read(threads: Threads, text: str) -> Threads:
    """Fixed text, which no value takes."""
    if not text:
        return threads
    return [then for thread in threads if isinstance(thread, _Fixed) for then in thread.read(text)]


def _characters(text: str) -> str:
    return "".join(c if MARKER.match(c) else c.encode().decode("latin-1") for c in text)


def _escaped(text: bytes) -> bytes:
    return _TO_ESCAPE.sub(lambda found: json.dumps(found[0].decode())[1:-1].encode(), text)


@functools.lru_cache(maxsize=2)
def _tokens_to_escape(spelling: Spelling) -> Ids:
    return np.flatnonzero([bool(_TO_ESCAPE.search(text)) for text in spelling.token_bytes])


class _Overhangs(NamedTuple):
    """Tokens such as `"}}`: a head, which may end a value, and the start of the text after it."""

    splits: dict[int, list[tuple[int, str]]]
    tokens: Ids
    heads: Ids


@functools.lru_cache(maxsize=4)
def _overhangs(spelling: Spelling, following: tuple[str | None, ...]) -> _Overhangs:
    texts = (MARKER.split(text)[0].encode()[:_LONGEST_OVERHANG] for text in following if text)
    starts = tuple(sorted({text[: size + 1] for text in texts for size in range(len(text))}))
    splits = defaultdict(list)
    for token, text in enumerate(spelling.token_bytes):
        for start in filter(text.endswith, starts) if text.endswith(starts) else ():
            if heads := spelling.tokens.get(text.removesuffix(start)):
                splits[token].append((heads[-1], start.decode("latin-1")))
    pairs = [(token, head) for token in splits for head, _ in splits[token]]
    return _Overhangs(dict(splits), *np.array(pairs, np.intp).reshape(-1, 2).T)
