"""What the embeddings say of a text's label.

A label's score has two parts: the text's likeness to the mean of its examples, which is steady when
they are few, and a kernel ridge regression, which learns what sets close labels apart. Both have a
closed form for an example's scores with that example left out. Those show how far the scores can be
trusted, and so turn them into probabilities.
"""

import numpy as np
from numpy.typing import NDArray

from beamchat.chat.jobs.embedder import Vectors, products

LANDMARKS = 3000  # the examples that a text is compared with; more are still all learnt from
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
    scaled: Vectors = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
    return scaled


class Classifier:
    def __init__(self, names: Vectors, examples: Vectors, labels: NDArray[np.intp]) -> None:
        """names: [labels, width]. examples: [n, width], whose `labels` are places among those."""
        self._means = names
        self._weights: Vectors | None = None
        if not len(examples):
            return
        points = np.concatenate([names, examples])  # a label's name is an example of it too
        members = np.eye(len(names), dtype=np.float32)[np.r_[np.arange(len(names)), labels]]
        sums = members.T @ points
        self._means = unit(sums)
        likeness = examples @ self._means.T
        likeness[np.arange(len(labels)), labels] = (examples * unit(sums[labels] - examples)).sum(1)
        regressed = self._regress(points, members - 1 / len(names))[len(names) :]
        self._left_out = LIKENESS * likeness + regressed  # [n, labels]
        spread = slice(None, None, 1 + len(labels) // 2000)  # which is plenty for one number
        self._scale = _likeliest_scale(self._left_out[spread], labels[spread])

    def logs(self, vector: Vectors) -> Logs:
        likeness = products(self._means, vector)
        if self._weights is None:
            return log_softmax(NAME_SCALE * likeness)
        regressed = products(self._weights.T, _kernel(products(self._landmarks, vector)))
        return log_softmax(self._scale * (LIKENESS * likeness + regressed))

    def logs_left_out(self, example: int) -> Logs:
        """For one of the examples, as if it had not been among them."""
        return log_softmax(self._scale * self._left_out[example])

    def _regress(self, points: Vectors, targets: Vectors) -> Vectors:
        """Fit the weights, and return each point's scores had it been left out."""
        self._landmarks = points[np.random.default_rng(0).permutation(len(points))[:LANDMARKS]]
        # Nyström's features, whose products are the kernel's values.
        whiten = _inverse_root(
            _kernel(self._landmarks @ self._landmarks.T), 1e-3
        )  # [landmarks, landmarks]
        features = _kernel(points @ self._landmarks.T) @ whiten
        solve = _inverse_root(features.T @ features, RIDGE)
        features = features @ solve  # now the hat matrix is features @ features.T
        fitted = features.T @ targets
        self._weights = whiten @ (solve @ fitted)  # [landmarks, labels]
        leverage = np.einsum("nm,nm->n", features, features)[:, None]
        scores: Vectors = (features @ fitted - leverage * targets) / (1 - leverage)
        return scores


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
