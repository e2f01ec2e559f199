"""Fake models with next-token tables, and a driver that holds a search to its contract."""

import math
import zlib
from dataclasses import dataclass, field, replace
from itertools import takewhile

import numpy as np

from beamchat.chat.options.declarations import SearchOptions
from beamchat.chat.search import Task, start_search
from beamchat.chat.search.candidates.conclusion import CUE
from beamchat.models.logits import Logits

END = "<end>"
PLAIN = {  # spelled out, so that no test depends on the tuned defaults
    "beams": 3,
    "max_new_tokens": 20,
    "repetition_penalty": 1.0,
    "penalty_on": "logprobs",
    "no_repeat_ngram": 0,
    "patience": 0,
    "max_lag": None,
}


class ToyTokenizer:
    """Pieces are str or bytes. Those like "<end>" are markers; those that begin so end answers."""

    def __init__(self, pieces):
        self.pieces = list(dict.fromkeys([END, *pieces]))
        self.size = len(self.pieces)
        self.token_bytes = [self._bytes(piece) for piece in self.pieces]
        self.end_ids = frozenset(i for i, p in enumerate(self.pieces) if p[:4] == "<end")
        self._ids = {spelling: i for i, spelling in enumerate(self.token_bytes) if spelling}
        self._longest = max(map(len, self.token_bytes))

    @staticmethod
    def _bytes(piece):
        if isinstance(piece, bytes):
            return piece
        return b"" if piece[0] + piece[-1] == "<>" else piece.encode()

    def ids(self, *pieces):
        return [self.pieces.index(piece) for piece in pieces]

    def piece(self, id):
        return str(self.pieces[id])

    def encode_fragment(self, text):
        """Longest match first. What no piece spells is dropped."""
        rest, ids = text.encode(), []
        while rest:
            size = next((n for n in range(self._longest, 0, -1) if rest[:n] in self._ids), 0)
            ids += [self._ids[rest[:size]]] if size else []
            rest = rest[size or 1 :]
        return ids


def byte_tokenizer(*words):
    """Every byte, and some longer pieces."""
    return ToyTokenizer([*(bytes([byte]) for byte in range(256)), *words])


class Table:
    """A model given as {pieces so far, joined by "|": {next piece: probability}}.

    Where the table has no entry, the answer ends. Probability that a row leaves over goes to a
    padding id, which a search never chooses; a row need not add up to 1.
    """

    def __init__(self, table):
        self.table = table
        self.tokenizer = ToyTokenizer(piece for row in table.values() for piece in row)

    def __call__(self, answer):
        key = "|".join(str(self.tokenizer.pieces[token]) for token in answer)
        row = self.table.get(key, self.table.get("*", {END: 1.0}))
        logits = np.full(self.tokenizer.size + 1, -np.inf)
        logits[self.tokenizer.ids(*row)] = np.log(list(row.values()))
        if (spare := 1 - sum(row.values())) > 1e-9:
            logits[-1] = math.log(spare)
        return logits


def script(*pieces):
    """A model that can say only these pieces."""
    return Table({"|".join(map(str, pieces[:i])): {piece: 1.0} for i, piece in enumerate(pieces)})


class Noise:
    """A model whose logits are random, but fixed by the seed and the answer so far."""

    def __init__(self, tokenizer, seed=0, spread=2.0, padding=0, end_bonus=0.0):
        self.tokenizer, self.seed, self.spread = tokenizer, seed, spread
        self.padding, self.end_bonus = padding, end_bonus

    def __call__(self, answer):
        generator = np.random.default_rng([self.seed, zlib.crc32(repr(answer).encode())])
        logits = self.spread * generator.standard_normal(self.tokenizer.size + self.padding)
        logits[list(self.tokenizer.end_ids)] += self.end_bonus
        return logits


class Intent(Noise):
    """A model that would like to say `text`, in the longest pieces that it can."""

    def __init__(self, tokenizer, text):
        super().__init__(tokenizer, spread=0.1)
        self.text = text.encode()

    def __call__(self, answer):
        logits, spellings = super().__call__(answer), self.tokenizer.token_bytes
        said = b"".join(spellings[token] for token in answer)
        if not self.text.startswith(said) or said == self.text:
            logits[self.tokenizer.ids(END)] += 20
            return logits
        for token, spelling in enumerate(spellings):
            if spelling and self.text.startswith(said + spelling):
                logits[token] += 15 + 3 * len(spelling)
        return logits


class Speaker:
    """A model that says each of some texts with its probability, a byte at a time."""

    def __init__(self, texts, conclusions=None):
        """Asked what a text comes to, it gives its conclusion, or else begins a sentence."""
        self.tokenizer = byte_tokenizer("**", "```")
        self.texts = {text.encode(): weight for text, weight in texts.items()}
        self.conclusions = conclusions or {}

    def __call__(self, answer):
        said = b"".join(self.tokenizer.token_bytes[token] for token in answer)
        text, cue, _ = said.partition(CUE.encode())
        conclusion = self.conclusions.get(text.decode(errors="replace"), "that it all depends " * 3)
        texts = {text + cue + f"{conclusion}**".encode(): 1} if cue else self.texts
        weights = np.full(self.tokenizer.size, 1e-12)
        for whole, weight in texts.items():
            if whole.startswith(said):
                rest = whole[len(said) :].decode(errors="replace")
                weights[self.tokenizer.encode_fragment(rest)[0] if rest else 0] += weight
        return np.log(weights)


def rescore(model, tokens):
    """The log-probability of an answer, worked out the slow way."""
    rows = [np.float64(model(tuple(tokens[:i]))) for i in range(len(tokens))]
    return sum(row[t] - np.logaddexp.reduce(row) for row, t in zip(rows, tokens, strict=True))


@dataclass
class Run:
    search: object
    steps: list = field(default_factory=list)
    progress: list = field(default_factory=list)
    rows: list = field(default_factory=lambda: [()])  # the tokens that each row holds

    @property
    def answers(self):
        return self.search.answers()

    @property
    def texts(self):
        return [answer.text for answer in self.answers]

    @property
    def pieces(self):
        return [progress.settled for progress in self.progress]


def drive(search, model, watch=False):
    """Run a search to its end, as the engine would, checking what the cache relies on."""
    run = Run(search)
    logits = [model(())]
    while True:
        step = search.advance(Logits.of(logits))
        run.steps.append(step)
        run.progress.append(search.progress(watch))
        assert len(step.tokens) <= search.max_live_rows
        assert len(step.tokens) <= len(step.parents) <= search.max_rows
        assert all(0 <= parent < len(run.rows) for parent in step.parents)
        run.rows = [run.rows[parent] for parent in step.parents]
        shared = len(list(takewhile(lambda c: len(set(c)) == 1, zip(*run.rows, strict=False))))
        logits = []
        for index, tokens in enumerate(step.tokens):
            for token in tokens:
                run.rows[index] += (token,)
                logits.append(model(run.rows[index]))
        assert all(len(row) - shared <= search.max_tail for row in run.rows)
        if step.done:
            return run


def task_for(model, prompt=(), strip_space=False, quotable=(), reasoning=None, **options):
    tokenizer, begins_turn = model.tokenizer, options.pop("begins_turn", False)
    options = SearchOptions.of(PLAIN | options)
    task = Task(options, prompt, tokenizer.end_ids, tokenizer, strip_space, quotable, reasoning)
    return replace(task, begins_turn=begins_turn)


def search(model, watch=False, baseline=None, **task):
    """Search a toy model, and check what holds for every search."""
    run = drive(start_search(task_for(model, **task), baseline), model, watch)
    assert "".join(run.pieces) == run.texts[0]
    assert "".join(p.reasoning for p in run.progress) == (run.answers[0].reasoning or "")
    for answer, row in zip(run.answers, run.rows, strict=True):
        assert list(row) == answer.token_ids[: len(row)]
        assert math.isfinite(answer.score)
        assert math.isclose(answer.logprob, rescore(model, answer.token_ids), abs_tol=1e-3)
    return run
