"""JSON that a grammar shapes and the whole schema checks."""

import math
import re
from dataclasses import dataclass, replace

from beamchat.chat.search.constraints.base import Constraint
from beamchat.chat.search.constraints.grammar import Grammar
from beamchat.chat.search.constraints.schema.parsing import JsonPlace, advance
from beamchat.chat.search.constraints.spelling import Spelling
from beamchat.chat.search.scores import Mask

_NUMBER = re.compile(rb"-?\d(.*\d)?")
_IN_NUMBERS = [bytes([byte]) for byte in b"0123456789.eE"]


@dataclass(eq=False)
class CheckedJson(Constraint):
    spelling: Spelling
    grammar: Grammar
    place: JsonPlace
    notices: tuple[str, ...] = ()
    begun: bytes = b""  # the key or scalar that is being written

    def __post_init__(self) -> None:
        end = self.place.after(self.begun) if self.begun and self.grammar.complete else self.place
        self.complete = self.grammar.complete and end is not None and end.finished
        self.verbatim = bool(self.begun) and self.place.at_key and self.place.choices is not None

    def allowed(self) -> Mask:
        return self.narrow(self.grammar.allowed())

    def narrow(self, allowed: Mask) -> Mask:
        """Where few strings are left, spare the search from trying every token in turn."""
        if not self.begun.startswith(b'"') or self.place.choices is None:
            return allowed
        known, tokens = self.spelling.tokens, list[int]()
        for choice in self.place.choices:
            if choice.startswith(self.begun):
                rest = choice.removeprefix(self.begun)
                tokens += (t for size in range(1, len(rest)) for t in known.get(rest[:size], ()))
                tokens += self.spelling.closing_tokens.get(rest, ())
        return allowed & self.spelling.mask(tokens)

    def forced(self) -> tuple[int, ...]:
        return self.grammar.forced()

    def after(self, token: int) -> "CheckedJson | None":
        if not (grammar := self.grammar.after(token)):
            return None
        text = self.spelling.token_bytes[token]
        if not (read := advance(self.place, self.begun, text)):
            return None
        following = replace(self, grammar=grammar, place=read[0], begun=read[1])
        return None if following._is_dead_end() or following._is_lone_brace(text) else following

    def _is_lone_brace(self, token: bytes) -> bool:
        """A model that picks { over {" and {} means to break the line, and is lost when it can't.

        Where every property is required, the grammar leads it back.
        """
        if self.begun or not token.endswith(b"{"):
            return False
        longer = (self.spelling.tokens.get(token + mark) for mark in (b'"', b"}"))
        return all(longer) and self.place.has_optional_keys

    def _is_dead_end(self) -> bool:
        """Whether the schema refuses all that the grammar has left."""
        if not _NUMBER.fullmatch(self.begun):
            return not advance(self.place, self.begun, self.grammar.forced_bytes())
        if math.isinf(float(self.begun)):  # 1e999, which a reader would not get back
            return True
        longer = (t for text in _IN_NUMBERS for t in self.spelling.tokens.get(text, ()))
        return not self.place.after(self.begun) and not any(map(self.grammar.accepts, longer))
