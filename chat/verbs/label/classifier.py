"""What a text's vector says of its label.

A label's score has two parts: the text's likeness to the mean of its examples, which is steady when
they are few, and a kernel ridge regression, which learns what sets close labels apart. Both have a
closed form for an example's scores with that example left out. Those show how far the scores can be
trusted, and so turn them into probabilities.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from beamchat.chat.errors import Notify
from beamchat.chat.verbs.embedder import Vectors, products
from beamchat.chat.verbs.vectors import chunks

LANDMARKS = 3000  # the examples that a text is compared with; more are still all learnt from
FITTED_AT_ONCE = 2000  # so that memory does not grow with examples times landmarks
SHARPNESS = 2.0  # of the kernel
RIDGE = 0.2
NAME_SCALE = 18.0  # from likeness to a logit, with no examples
LIKENESS = 0.7  # its weight, beside the regression's 1
USUAL_SCALE = 10.0  # from a score to a logit, until the examples show another

Logs = NDArray[np.float64]  # log-probabilities, by label


def log_softmax(logits: NDArray[np.floating]) -> Logs:
    shifted = logits.astype(np.float64) - logits.max(axis=-1, keepdims=True)
    logs: Logs = shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return logs


def unit(vectors: Vectors) -> Vectors:
    scaled: Vectors = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12)
    return scaled


class Classifier:
    def __init__(
        self, names: Vectors, examples: Vectors, labels: NDArray[np.intp], notify: Notify
    ) -> None:
        """names: [labels, width]. examples: [n, width], whose `labels` are places among those."""
        self._means, self._examples, self._labels = names, examples, labels
        if not len(examples):
            return
        points = np.concatenate([names, examples])  # a label's name is an example of it too
        classes = np.r_[np.arange(len(names)), labels]
        self._sums = np.zeros_like(names)
        np.add.at(self._sums, classes, points)
        self._means = unit(self._sums)
        self._regress(points, classes, notify)
        spread = np.arange(0, len(labels), 1 + len(labels) // 2000)  # plenty for one number
        self._scale = _likeliest_scale(self._scores_left_out(spread), labels[spread])

    def logs(self, vector: Vectors) -> Logs:
        likeness = products(self._means, vector)
        if not len(self._examples):
            return log_softmax(NAME_SCALE * likeness)
        regressed = products(self._weights.T, _kernel(products(self._landmarks, vector)))
        return log_softmax(self._scale * (LIKENESS * likeness + regressed))

    def logs_left_out(self, examples: Sequence[int]) -> Logs:  # [examples, labels]
        """For each of these examples, as if it had not been among them."""
        return log_softmax(self._scale * self._scores_left_out(np.array(examples)))

    def _regress(self, points: Vectors, classes: NDArray[np.intp], notify: Notify) -> None:
        self._landmarks = points[np.random.default_rng(0).permutation(len(points))[:LANDMARKS]]
        # Nyström's features, whose products are the kernel's values.
        whiten = _inverse_root(_kernel(self._landmarks @ self._landmarks.T), 1e-3)
        gram = np.zeros_like(whiten)  # [landmarks, landmarks]
        moments = np.zeros((len(whiten), len(self._means)), np.float32)
        for part in chunks(len(points), FITTED_AT_ONCE, "Learning from the examples", notify):
            features = _kernel(points[part] @ self._landmarks.T) @ whiten
            gram += features.T @ features
            moments += features.T @ self._targets(classes[part])
        solve = _inverse_root(gram, RIDGE)
        # The hat matrix is (kernel @ root) times its own transpose.
        self._root = whiten @ solve
        self._weights = self._root @ (solve.T @ moments)  # [landmarks, labels]

    def _scores_left_out(self, places: NDArray[np.intp]) -> Vectors:  # [places, labels]
        examples, labels = self._examples[places], self._labels[places]
        likeness = examples @ self._means.T
        others = unit(self._sums[labels] - examples)
        likeness[np.arange(len(places)), labels] = (examples * others).sum(1)
        kernel = _kernel(examples @ self._landmarks.T)
        leverage = np.square(kernel @ self._root).sum(1, keepdims=True)
        regressed = (kernel @ self._weights - leverage * self._targets(labels)) / (1 - leverage)
        scores: Vectors = LIKENESS * likeness + regressed
        return scores

    def _targets(self, labels: NDArray[np.intp]) -> Vectors:
        count = len(self._means)
        targets: Vectors = (labels[:, None] == np.arange(count)).astype(np.float32) - 1 / count
        return targets


def _kernel(cosines: Vectors) -> Vectors:
    values: Vectors = np.exp(SHARPNESS * (cosines - 1))
    return values


def _inverse_root(matrix: Vectors, ridge: float) -> Vectors:
    """R, such that R @ R.T is the inverse of `matrix` with `ridge` added to its diagonal."""
    lower = np.linalg.cholesky(matrix + ridge * np.eye(len(matrix)))
    return np.linalg.inv(lower).T.astype(np.float32)


def _likeliest_scale(scores: Vectors, labels: NDArray[np.intp]) -> float:
    """A few examples that are all right don't prove certainty, so the usual scale is a prior."""

    def posterior(scale: float) -> float:
        logs = log_softmax(scale * scores)[np.arange(len(labels)), labels]
        return float(logs.sum() - np.log(scale / USUAL_SCALE) ** 2)

    return float(max(np.geomspace(0.25, 64, 113), key=posterior))
