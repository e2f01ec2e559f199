"""Labelling texts by their embeddings and, where examples show it to help, the language model."""

import dataclasses
import functools
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any

import numpy as np

from beamchat.chat.batch.records import listed
from beamchat.chat.batch.verb import Answerer, Outcome, in_order
from beamchat.chat.engine.request import Impressed, Request
from beamchat.chat.errors import BeamchatError, InputError, Notify, UsageError
from beamchat.chat.options.declarations import ExampleOptions, SearchOptions
from beamchat.chat.prompt.messages import Message, with_system
from beamchat.chat.results import Labelled
from beamchat.chat.verbs.embedder import Vectors, embed, embed_all
from beamchat.chat.verbs.examples import Examples, Solved, text_of
from beamchat.chat.verbs.label.classifier import Classifier, Logs, unit
from beamchat.chat.verbs.label.impressions import (
    MOST_LABELS,
    SecondOpinion,
    balanced,
    second_opinion,
)
from beamchat.chat.verbs.label.labels import LabelList, Labels, labels_among
from beamchat.chat.verbs.vectors import vectors_of
from beamchat.models.errors import first_line

READ_AT_ONCE = 8
MAX_READ_CHARS = 4000  # of a text, by the language model

_PHRASINGS = ("{}", "{}?", "I have a question about {}")  # a bare name is unlike a sentence
_ASKING = "Label the text with one of these labels.\n{labels}\n\nText: {text}"
_ANSWERING = "The label that fits the text is:"
_READING = SearchOptions.of({"think": False})


class Labeller:
    def __init__(
        self,
        named: LabelList,
        solved: Sequence[Solved],
        options: ExampleOptions,
        notify: Notify,
        system: str | None = None,
        min_probability: float = 0.0,
    ) -> None:
        """Without `named` labels, they are the examples' answers."""
        self._options, self._notify, self._system = options, notify, system
        self._solved, self._min_probability = solved, min_probability
        self._take(Labels(named or labels_among(each.answer for each in solved)))
        if not named and (alike := self.labels.nearly_equal()):
            notify(f"These labels of the examples differ only in punctuation: {listed(alike)}.")
        self.left_out = ""  # why the language model has no say, once that is known
        if not solved:
            self.left_out = "it needs --examples"
        elif len(self.labels.names) > MOST_LABELS:
            self.left_out = f"it does not help with over {MOST_LABELS} labels"

    def identity(self) -> dict[str, Any]:
        own = {"--label": self.labels.named, "--min-probability": self._min_probability}
        return own | {"--embedder": self._options.embedder} | self._examples.identity()

    def keep_to(self, named: LabelList) -> None:
        """Go on with these labels, if they are only other spellings of today's."""
        if {self.labels.place_of(name) for name, _ in named} == {*range(len(self.labels.names))}:
            about = dict(self.labels.named)
            if len(named) > len(about) and not any(about.values()):
                self._take(Labels(named))

    def prompted(self, request: Request) -> Request:
        """The model sees examples only under --shots."""
        assert isinstance(request.prompt, list)
        chat = with_system([self._asking(request.prompt[-1]["content"])], self._system)
        asked = Request(chat, _READING, quotable=(text_of(request),))
        return self._examples.shown(asked, self._worded) if self._options.shots else asked

    def answerer(self, load: Callable[[], Answerer]) -> Answerer:
        """Learn from the examples. Its outcomes are a `Labelled`'s fields, or errors."""
        classifier = self._classifier()
        if self.left_out:
            return functools.partial(self._outcomes, classifier, None, None)
        model = load()
        try:
            opinion = self._second_opinion(model, classifier)
            self.left_out = "" if opinion else "it did not help on the examples"
        except InputError as error:
            opinion = None
            self.left_out = f"it can't read an example. {first_line(error)}".rstrip(".")
        return functools.partial(self._outcomes, classifier, opinion, model)

    def _take(self, labels: Labels) -> None:
        places = [labels.place_of(each.answer) for each in self._solved]
        if strange := {e.answer for e, p in zip(self._solved, places, strict=True) if p is None}:
            raise UsageError(
                f"The examples have labels that were not given: {listed(sorted(strange))}."
            )
        self.labels, self._answers = labels, np.array(places, np.intp)
        pairs = zip(self._solved, self._answers, strict=True)
        spoken = [dataclasses.replace(each, answer=labels.words[place]) for each, place in pairs]
        self._examples = Examples(spoken, self._options, self._notify)

    def _classifier(self) -> Classifier:
        phrased = [form.format(each) for form in _PHRASINGS for each in self.labels.described]
        by_form = embed_all(self._options.embedder, phrased)
        names = unit(by_form.reshape(len(_PHRASINGS), len(self.labels.names), -1).sum(axis=0))
        vectors = self._examples.vectors() if self._solved else names[:0]
        return Classifier(names, vectors, self._answers, self._notify)

    def _second_opinion(self, model: Answerer, first: Classifier) -> SecondOpinion | None:
        places = balanced(self._answers)
        own_words = {each.message: each.text for each in self._solved}

        def read(messages: Sequence[str]) -> Vectors:
            requests = (
                Request([_user(each)], _READING, quotable=(own_words.get(each, each),))
                for each in messages
            )
            return np.stack([_impression(each) for each in model(map(self._reading, requests))])

        messages = [*self.labels.described, *(self._solved[place].message for place in places)]
        doing = f"Showing the language model {len(places):,} examples"
        shown = self._examples.identity() if self._options.shots else None
        vectors = vectors_of(messages, read, READ_AT_ONCE, doing, self._notify, shown)
        if not vectors.size:
            return None
        names, examples = np.split(vectors, [len(self.labels.names)])
        labels, embedded = self._answers[places], first.logs_left_out(places)
        return second_opinion(names, examples, places, labels, embedded, self._notify)

    def _outcomes(
        self,
        first: Classifier,
        second: SecondOpinion | None,
        model: Answerer | None,
        requests: Iterable[Request],
    ) -> Generator[Outcome, None, None]:
        asked = ((text_of(each), self._reading(each) if second else None) for each in requests)
        for text, outcome in in_order(asked, model) if model else asked:
            if isinstance(outcome, BeamchatError):
                yield outcome
                continue
            if (example := self._examples.place_of(text)) is None:
                logs = first.logs(embed(self._options.embedder, text))
            else:
                logs = first.logs_left_out([example])[0]
            if second:
                logs = second.joined(logs, _impression(outcome), example)
            yield self._labelled(logs).to_dict()

    def _reading(self, request: Request) -> Request:
        """The model reads up to where it would name the label, and writes nothing."""
        chat = self.prompted(request).prompt
        assert isinstance(chat, list)
        chat = [*chat, {"role": "assistant", "content": _ANSWERING}]
        return Request(chat, _READING, continue_answer=True, prompt_only=True, impression=True)

    def _asking(self, text: str) -> Message:
        labels = "\n".join(self.labels.described)
        return _user(_ASKING.format(labels=labels, text=text[:MAX_READ_CHARS]))

    def _worded(self, example: Solved) -> Solved:
        asked = self._asking(example.message)["content"]
        return dataclasses.replace(example, message=asked, answer=f"{_ANSWERING} {example.answer}")

    def _labelled(self, logs: Logs) -> Labelled:
        best, second = np.argsort(-logs, kind="stable")[:2]
        probabilities, names = np.exp(logs).round(4).tolist(), self.labels.names
        sure = probabilities[best] >= self._min_probability
        runner_up = second if sure else best
        return Labelled(
            label=names[best] if sure else None,
            probability=probabilities[best],
            runner_up=names[runner_up],
            runner_up_probability=probabilities[runner_up],
        )


def _user(text: str) -> Message:
    return {"role": "user", "content": text}


def _impression(outcome: object) -> Vectors:
    """Empty from a model that shows none."""
    if isinstance(outcome, BeamchatError):
        raise outcome
    assert isinstance(outcome, Impressed)
    return np.empty(0, np.float32) if outcome.impression is None else outcome.impression
