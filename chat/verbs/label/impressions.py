"""What the language model makes of a text's label.

Asked which label fits, a small model names its favourite whatever the text. But its hidden state,
as it is about to answer, does tell the texts apart, negations and all. So a classifier reads that.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from beamchat.chat.errors import Notify
from beamchat.chat.verbs.embedder import Vectors
from beamchat.chat.verbs.label.classifier import Classifier, Logs, log_softmax, unit

MOST_LABELS = 16  # among dozens of topics, the embedding model does better alone
MOST_EXAMPLES = 192  # the model reads each
SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)
LEAST_GAIN = 1.0  # in the examples' log-likelihood; less is not worth the model's time
# Where the embedding does worse than a guess, the labels are no topics. A few examples, some
# of them wrong, may then hide what the model is worth.
NO_TOPIC_SHARE = 0.75


@dataclass(frozen=True)
class SecondOpinion:
    share: float  # of the joined log-probabilities; the rest is the embedding's
    classifier: Classifier
    centre: Vectors  # what all impressions have in common, which is most of each
    examples: dict[int, int]  # the place here of each example that was read

    def joined(self, logs: Logs, impression: Vectors, example: int | None) -> Logs:
        if example in self.examples:
            own = self.classifier.logs_left_out([self.examples[example]])[0]
        else:
            own = self.classifier.logs(unit(impression - self.centre))
        return _join(logs, own, self.share)


def balanced(labels: NDArray[np.intp]) -> list[int]:
    """The places of the examples to read: of each label in turn, so that a rare one has its all."""
    order = np.random.default_rng(0).permutation(len(labels))
    turns = np.empty(len(labels), np.intp)
    for label in np.unique(labels):
        turns[labels[order] == label] = np.arange((labels == label).sum())
    return sorted(order[np.argsort(turns, kind="stable")[:MOST_EXAMPLES]].tolist())


def second_opinion(
    names: Vectors,
    examples: Vectors,
    places: Sequence[int],
    labels: NDArray[np.intp],
    embedded: Logs,
    notify: Notify,
) -> SecondOpinion | None:
    """From the impressions of the labels' names and of some examples. None if it would not help.

    `embedded` is the embedding's opinion of those examples, each left out.
    """
    centre = examples.mean(axis=0)
    classifier = Classifier(unit(names - centre), unit(examples - centre), labels, notify)
    own = classifier.logs_left_out(range(len(places)))

    def likelihood(share: float) -> float:
        return float(_join(embedded, own, share)[np.arange(len(places)), labels].sum())

    share = max(SHARES, key=likelihood)
    if likelihood(0) < _by_frequency(labels, len(names)):
        share = max(share, NO_TOPIC_SHARE)
    elif likelihood(share) - likelihood(0) < LEAST_GAIN:
        return None
    return SecondOpinion(share, classifier, centre, {p: own for own, p in enumerate(places)})


def _by_frequency(labels: NDArray[np.intp], count: int) -> float:
    """The log-likelihood of each label, guessed from the others' counts by Laplace's rule."""
    return float(np.log(np.bincount(labels)[labels] / (len(labels) - 1 + count)).sum())


def _join(embedded: Logs, own: Logs, share: float) -> Logs:
    return log_softmax((1 - share) * embedded + share * own)
