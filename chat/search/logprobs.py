"""Each token's log-probability and the likeliest others: the model's own, before any penalty."""

from dataclasses import dataclass, field, replace
from itertools import islice

from beamchat.chat.results import Answer, Progress, Token
from beamchat.chat.search.protocol import Search, Step, Task, TokenTable
from beamchat.chat.search.scores import descending
from beamchat.models.logits import Logits

Ranking = list[tuple[int, float]]  # token ids with their log-probabilities, likeliest first


def scored_token(logits: Logits, row: int, token: int, count: int, table: TokenTable) -> Token:
    """`token` as `logits[row]` scores it, with that row's `count` likeliest tokens."""
    return _token(token, _logprob(logits, row, token), _likeliest(logits, row, count, table), table)


@dataclass(eq=False, slots=True)
class _Prefix:
    """A node in the tree of all that the model has read."""

    logprob: float = 0.0  # of its last token
    likeliest: Ranking = field(default_factory=list)  # after it
    longer: dict[int, "_Prefix"] = field(default_factory=dict)


class WithLogprobs:
    """Follows a search's steps, and adds `logprobs` to its answers."""

    def __init__(self, search: Search, task: Task) -> None:
        self._search, self._table = search, task.tokenizer
        self._count = task.options.logprobs or 0
        self._root = _Prefix()
        self._step: Step | None = None
        self._rows: list[tuple[_Prefix, Logits]] = []  # with the logits after each, unedited
        self.max_live_rows, self.max_rows = search.max_live_rows, search.max_rows
        self.max_tail = search.max_tail

    @property
    def notices(self) -> list[str]:
        return self._search.notices

    def advance(self, logits: Logits) -> Step:
        following = (logits[[row]] for row in range(len(logits)))  # copies: a search edits its own
        if self._step is None:
            self._rows = [self._rank_after(self._root, next(following))]
        else:
            self._rows = [self._rows[parent] for parent in self._step.parents]
            for row, tokens in enumerate(self._step.tokens):
                for token in tokens:
                    prefix, before = self._rows[row]
                    longer = prefix.longer.setdefault(token, _Prefix(_logprob(before, 0, token)))
                    self._rows[row] = self._rank_after(longer, next(following))
        self._step = self._search.advance(logits)
        return self._step

    def progress(self, watch: bool) -> Progress:
        return self._search.progress(watch)

    def answers(self) -> list[Answer]:
        return [replace(answer, logprobs=self._tokens(answer)) for answer in self._search.answers()]

    def _rank_after(self, prefix: _Prefix, logits: Logits) -> tuple[_Prefix, Logits]:
        prefix.likeliest = _likeliest(logits, 0, self._count, self._table)
        return prefix, logits

    def _tokens(self, answer: Answer) -> list[Token]:
        tokens, prefix, rest = [], self._root, answer.logprob
        for id in answer.token_ids:
            # The model need not read an answer's last token, whose share is what the others leave.
            unread = _Prefix(dict(prefix.likeliest).get(id, min(rest, 0.0)))
            longer = prefix.longer.get(id, unread)
            tokens.append(_token(id, longer.logprob, prefix.likeliest, self._table))
            prefix, rest = longer, rest - longer.logprob
        return tokens


def _logprob(logits: Logits, row: int, token: int) -> float:
    return float(logits.values[row, token]) - float(logits.normalizers[row])


def _likeliest(logits: Logits, row: int, count: int, table: TokenTable) -> Ranking:
    ranked = descending(logits.values[row, : table.size].copy())  # the rest are padding
    return [(token, _logprob(logits, row, token)) for token in islice(ranked, count)]


def _token(id: int, logprob: float, likeliest: Ranking, table: TokenTable) -> Token:
    spelling = table.token_bytes[id] if id < table.size else b""
    top = tuple(_token(other, its_logprob, [], table) for other, its_logprob in likeliest)
    marker = "" if spelling else table.piece(id)
    return Token(id, spelling.decode(errors="replace"), spelling, logprob, top, marker)
