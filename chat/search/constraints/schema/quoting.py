"""Strings inside JSON that are verbatim quotes."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from beamchat.chat.search.constraints.base import Constraint
from beamchat.chat.search.constraints.grammar import SLOT, Grammar
from beamchat.chat.search.constraints.schema.checked import CheckedJson
from beamchat.chat.search.constraints.spans import Spans
from beamchat.chat.search.scores import Mask

_MAX_READINGS = 8  # more arise only if a schema allows the same text in many ways
_MAX_LOOK_AHEAD = 5000  # bytes that are tried in search of a quote's end


def escape(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def can_finish(schema: CheckedJson, spans: Spans) -> bool | None:
    """Whether some span goes on to an end that the schema accepts. None if too far to see."""
    known = schema.spelling.tokens
    pending: list[tuple[CheckedJson, int, Spans | None]] = []

    def branch(place: CheckedJson, spans: Spans) -> None:
        pending.extend((place, byte, longer) for byte, longer in spans.branches.items())
        if spans.may_end:
            pending.append((place, ord('"'), None))

    branch(schema, spans)
    for _ in range(_MAX_LOOK_AHEAD):
        if not pending:
            return False
        place, byte, longer = pending.pop()
        if not (tokens := known.get(bytes([byte]))):
            return None
        if following := place.after(tokens[0]):
            if longer is None:
                return True
            branch(following, longer)
    return None


class _Reading(NamedTuple):
    """One way to take the text so far. There are several where a string may be a quote or not."""

    grammar: Grammar  # within a quote, this is already past the quote's slot
    quote: Spans | None = None
    look_ahead: bool = True  # until it has once been in vain for this quote


class QuotingJson(Constraint):
    """JSON in which some strings are quotes.

    A document is too large to compile into a grammar. So the grammar has a slot for each such
    string, and the document's spans take over there until the string closes. The schema as the
    user wrote it follows along, to check any other rules that those strings have.
    """

    def __init__(self, spans: Spans, schema: CheckedJson, readings: list[_Reading]) -> None:
        self._spelling, self._spans = schema.spelling, spans
        self._schema, self._readings = schema, readings
        self.complete, self.notices = schema.complete, schema.notices
        self.verbatim = schema.verbatim or any(reading.quote for reading in readings)

    @classmethod
    def start(cls, spans: Spans, schema: CheckedJson, slotted: Grammar) -> "QuotingJson":
        return cls(spans, schema, [_Reading(slotted)])

    def allowed(self) -> Mask:
        masks = [self._allowed(grammar, quote) for grammar, quote, _ in self._readings]
        return self._schema.narrow(np.logical_or.reduce(masks))

    def after(self, token: int) -> "QuotingJson | None":
        if not (schema := self._schema.after(token)):
            return None
        readings = (
            new for reading in self._readings for new in self._after(token, reading, schema)
        )
        kept = list(islice(readings, _MAX_READINGS))
        return QuotingJson(self._spans, schema, kept) if kept else None

    def forced(self) -> tuple[int, ...]:
        (grammar, quote, _), *others = self._readings
        return () if quote or others else grammar.forced()

    def _allowed(self, grammar: Grammar, quote: Spans | None) -> Mask:
        known = self._spelling.tokens
        if quote is None:
            allowed = grammar.allowed()
            allowed[list(known.get(SLOT.encode()[:1], ()))] = False  # a slot is never spelled out
            return allowed
        tokens = list(quote.tokens)
        # One token may hold both the end of the quote and the punctuation that closes it.
        if endings := [ending for ending in quote.endings if ending + b'"' in known]:
            for closer in np.flatnonzero(grammar.allowed()).tolist():
                for ending in endings:
                    tokens += known.get(ending + self._spelling.token_bytes[closer], ())
        return self._spelling.mask(tokens)

    def _after(self, token: int, reading: _Reading, schema: CheckedJson) -> Iterator[_Reading]:
        grammar, quote, look_ahead = reading
        if quote:
            quote, rest = quote.follow(self._spelling.token_bytes[token])
            if not rest:
                ends = can_finish(schema, quote) if look_ahead else None
                if ends is not False:
                    yield _Reading(grammar, quote, look_ahead=bool(ends))
                return
            if not (quote.may_end and (closers := self._spelling.tokens.get(rest))):
                return
            token = closers[0]
        if following := grammar.after(token):
            if resumed := following.after_slot():
                yield _Reading(resumed, self._spans)
            yield _Reading(following)
