"""The whole answer is a verbatim quote."""

from beamchat.chat.search.constraints.base import Constraint
from beamchat.chat.search.constraints.spans import Spans
from beamchat.chat.search.constraints.spelling import Spelling
from beamchat.chat.search.scores import Mask


class Quote(Constraint):
    verbatim = True

    def __init__(self, spelling: Spelling, spans: Spans) -> None:
        self._spelling = spelling
        self._spans = spans
        self.complete = spans.may_end

    def allowed(self) -> Mask:
        return self._spelling.mask(self._spans.tokens)

    def after(self, token: int) -> "Quote":
        spans, _ = self._spans.follow(self._spelling.token_bytes[token])
        return Quote(self._spelling, spans)
