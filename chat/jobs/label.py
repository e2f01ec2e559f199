"""Giving each text one of a set of labels, with its probability."""

import dataclasses
import functools
import hashlib
from collections import Counter
from collections.abc import Generator, Iterable, Sequence
from typing import Any

import numpy as np

from beamchat.chat.batch.records import fold, listed, to_json
from beamchat.chat.batch.verb import Answerer, Outcome, in_order
from beamchat.chat.batch.write import encode
from beamchat.chat.engine.request import Request
from beamchat.chat.errors import BeamchatError, UsageError
from beamchat.chat.jobs.classifier import Classifier, Logs, unit
from beamchat.chat.jobs.embedder import embed, embed_all
from beamchat.chat.jobs.evidence import SHORTLIST, Shares, Trial, best_shares, lead, shortlist
from beamchat.chat.jobs.examples import Examples, Solved, text_of
from beamchat.chat.options.declarations import ExampleOptions, SearchOptions
from beamchat.chat.prompt.messages import with_system
from beamchat.chat.results import Labelled, Result

MAX_LABELS = 1000
TRIALS = 32  # examples on which the language model is tried
DOUBTFUL_SHARE = 0.3  # they come from this share of the examples, where it could matter

_PHRASINGS = ("{}", "{}?", "I have a question about {}")  # a bare name is unlike a sentence
_LISTED = "Label the user's text. Answer with one of these labels:"
_UNLISTED = "Name the topic of the user's text in a few words."  # shown dozens, it favours a few


class Labeller:
    def __init__(
        self,
        labels: Sequence[tuple[str, str]],
        solved: Sequence[Solved],
        options: ExampleOptions,
        system: str | None = None,
        min_probability: float = 0.0,
    ) -> None:
        """`labels` are names with what each covers. Without any, they are the examples' answers."""
        self._labels = _checked(labels or _labels_of(solved))
        self.names = [name for name, _ in self._labels]
        self._words = [" ".join(name.replace("_", " ").split()) for name in self.names]
        places = {fold(name): place for place, name in enumerate(self.names)}
        if strange := sorted({each.answer for each in solved if fold(each.answer) not in places}):
            raise UsageError(f"The examples have labels that were not given: {listed(strange)}.")
        self._answers = np.array([places[fold(each.answer)] for each in solved], np.intp)
        spoken = [
            dataclasses.replace(e, answer=self._words[places[fold(e.answer)]]) for e in solved
        ]
        self._examples = Examples(spoken, options)
        self._embedder, self._min_probability = options.embedder, min_probability
        self._described = [
            f"{words}: {about}" if about else words
            for words, (_, about) in zip(self._words, self._labels, strict=True)
        ]
        few = len(self.names) <= SHORTLIST
        instruction = "\n".join([_LISTED, *self._described]) if few else _UNLISTED
        self._system = "\n\n".join(filter(None, [system, instruction]))
        # None until the examples have been tried. With none, and no list, the model only does harm.
        self.shares = None if solved or few else Shares(1.0, 0.0)

    def identity(self) -> dict[str, Any]:
        own = {"--label": self._labels, "--min-probability": self._min_probability}
        return own | {"--embedder": self._embedder} | self._examples.identity()

    def prompted(self, request: Request) -> Request:
        assert isinstance(request.prompt, list)
        prompt = with_system(request.prompt, self._system)
        return self._examples.shown(dataclasses.replace(request, prompt=prompt))

    def trials(self, model: Answerer) -> list[Trial]:
        solved = self._examples.solved
        logs = [self._classifier.logs_left_out(place) for place in range(len(solved))]
        doubtful = sorted(range(len(solved)), key=lambda place: lead(logs[place]))
        count = min(TRIALS, len(solved))
        span = max(count, round(DOUBTFUL_SHARE * len(solved)))
        places = sorted(doubtful[span * step // count] for step in range(count))
        asked = ((p, self._question(_request_for(solved[p]), logs[p])) for p in places)
        return [
            Trial(logs[place], self._judged(outcome, logs[place]), self._answers[place])
            for place, outcome in in_order(asked, model)
            if isinstance(outcome, Result)  # else it is too long for the model
        ]

    def trials_digest(self) -> str:
        """Of all that the `trials` depend on but the language model."""
        asked = encode(to_json([self._labels, self._system, self._examples.identity()]))
        return hashlib.sha256(asked + self._examples.vectors().tobytes()).hexdigest()

    def outcomes(
        self, model: Answerer | None, requests: Iterable[Request]
    ) -> Generator[Outcome, None, None]:
        """The fields of a `Labelled` for each request, or its error.

        A language model that is known to have no share may be None.
        """
        shares = self.shares = self.shares or best_shares(self.trials(model) if model else [])
        embedded = ((request, self._logs(text_of(request))) for request in requests)
        asked = (
            (logs, self._question(request, logs) if shares.may_overturn(logs) else None)
            for request, logs in embedded
        )
        answered = in_order(asked, model) if model else ((logs, None) for logs, _ in asked)
        for logs, outcome in answered:
            if isinstance(outcome, Result):
                logs = shares.join(logs, self._judged(outcome, logs))
            else:
                logs = shares.join(logs, np.zeros(len(shortlist(logs))))
            yield outcome if isinstance(outcome, BeamchatError) else self._labelled(logs).to_dict()

    @functools.cached_property
    def _classifier(self) -> Classifier:
        phrased = tuple(form.format(each) for form in _PHRASINGS for each in self._described)
        by_form = embed_all(self._embedder, phrased).reshape(len(_PHRASINGS), len(self.names), -1)
        names = unit(by_form.sum(axis=0))
        vectors = self._examples.vectors() if self._examples.solved else names[:0]
        return Classifier(names, vectors, self._answers)

    def _logs(self, text: str) -> Logs:
        if (place := self._examples.place_of(text)) is not None:
            return self._classifier.logs_left_out(place)
        return self._classifier.logs(embed(self._embedder, text))

    def _question(self, request: Request, logs: Logs) -> Request:
        choices = [self._words[place] for place in shortlist(logs)]
        # Shown a list and no examples, a small model favours one label whatever the text.
        calibrate = len(choices) == len(self.names) and not self._examples.shots
        named = {"choice": choices, "top": len(choices), "beams": len(choices), "think": False}
        options = SearchOptions.of(named | {"calibrate": calibrate})
        return dataclasses.replace(self.prompted(request), options=options, every_choice=True)

    def _judged(self, result: Result, logs: Logs) -> Logs:
        scores = {answer.text: answer.score for answer in result.answers}
        return np.array([scores[self._words[place]] for place in shortlist(logs)])

    def _labelled(self, logs: Logs) -> Labelled:
        best, second = np.argsort(-logs, kind="stable")[:2]
        probabilities = np.exp(logs).round(4).tolist()
        sure = probabilities[best] >= self._min_probability
        runner_up = second if sure else best
        return Labelled(
            label=self.names[best] if sure else None,
            probability=probabilities[best],
            runner_up=self.names[runner_up],
            runner_up_probability=probabilities[runner_up],
        )


def _request_for(example: Solved) -> Request:
    prompt = [{"role": "user", "content": example.message}]
    return Request(prompt, SearchOptions(), quotable=(example.text,))


def _labels_of(solved: Sequence[Solved]) -> list[tuple[str, str]]:
    """Spellings that differ only in case, spaces or underscores are one label: the commonest."""
    spellings: dict[str, str] = {}
    for spelling, _ in Counter(each.answer for each in solved).most_common():
        spellings.setdefault(fold(spelling), spelling)
    return [(spellings[folded], "") for folded in sorted(spellings)]


def _checked(labels: Sequence[tuple[str, str]]) -> Sequence[tuple[str, str]]:
    if not 2 <= len(labels) <= MAX_LABELS:
        raise UsageError(
            f"Labelling takes 2 to {MAX_LABELS:,} labels, not {len(labels):,}. "
            "Give each with --label, or use --labels-file or --examples."
        )
    counts = Counter(fold(name) for name, _ in labels)
    if twice := [name for name, _ in labels if counts[fold(name)] > 1 or not fold(name)]:
        raise UsageError(f"These labels can't be told apart: {listed(twice)}.")
    return labels
