"""Verbatim quotes: as the whole answer, or as strings inside JSON."""

import json
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from beamchat.chat.search.constraints.base import Constraint
from beamchat.chat.search.constraints.grammar import SLOT, Grammar
from beamchat.chat.search.constraints.spans import Spans
from beamchat.chat.search.constraints.spelling import Spelling
from beamchat.chat.search.scores import Mask

_MAX_READINGS = 8  # more arise only if a schema allows the same text in many ways


class Quote(Constraint):
    def __init__(self, spelling: Spelling, spans: Spans) -> None:
        self._spelling = spelling
        self._spans = spans

    @property
    def complete(self) -> bool:
        return self._spans.may_end

    @property
    def verbatim(self) -> bool:
        return True

    def allowed(self) -> Mask:
        return self._spelling.mask(self._spans.tokens)

    def after(self, token: int) -> "Quote":
        spans, _ = self._spans.follow(self._spelling.token_bytes[token])
        return Quote(self._spelling, spans)


class _Reading(NamedTuple):
    """One way to take the text so far. There are several where a string may be a quote or not."""

    grammar: Grammar  # within a quote, this is already past the quote's slot
    quote: Spans | None = None


class QuotingJson(Constraint):
    """JSON in which some strings are quotes.

    A document is too large to compile into a grammar. So the grammar has a slot for each such
    string, and the document's spans take over there until the string closes. The schema as the
    user wrote it follows along, to check any other rules that those strings have.
    """

    def __init__(
        self, spelling: Spelling, spans: Spans, schema: Grammar, readings: list[_Reading]
    ) -> None:
        self._spelling = spelling
        self._spans = spans
        self._schema = schema
        self._readings = readings

    @classmethod
    def start(
        cls, spelling: Spelling, texts: Sequence[str], schema: Grammar, slotted: Grammar
    ) -> "QuotingJson":
        spans = Spans.of(texts, spelling, lambda text: json.dumps(text, ensure_ascii=False)[1:-1])
        return cls(spelling, spans, schema, [_Reading(slotted)])

    @property
    def complete(self) -> bool:
        return self._schema.complete

    @property
    def verbatim(self) -> bool:
        return any(reading.quote for reading in self._readings)

    def allowed(self) -> Mask:
        allowed: Mask = np.logical_or.reduce(
            [self._allowed(*reading) for reading in self._readings]
        )
        return allowed

    def after(self, token: int) -> "QuotingJson | None":
        if not (schema := self._schema.after(token)):
            return None
        readings = (new for reading in self._readings for new in self._after(token, *reading))
        kept = list(islice(readings, _MAX_READINGS))
        return QuotingJson(self._spelling, self._spans, schema, kept) if kept else None

    def forced(self) -> tuple[int, ...]:
        (grammar, quote), *others = self._readings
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

    def _after(self, token: int, grammar: Grammar, quote: Spans | None) -> Iterator[_Reading]:
        if quote:
            quote, rest = quote.follow(self._spelling.token_bytes[token])
            if not rest:
                yield _Reading(grammar, quote)
                return
            if not (quote.may_end and (closers := self._spelling.tokens.get(rest))):
                return
            token = closers[0]
        if following := grammar.after(token):
            if resumed := following.after_slot():
                yield _Reading(resumed, self._spans)
            yield _Reading(following)
