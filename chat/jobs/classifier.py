"""What the embeddings say of a text's label: kernel ridge regression on the examples.

It has a closed form for each example's scores with that example left out. Those show how far the
scores can be trusted, and so turn them into probabilities.
"""

import numpy as np
from numpy.typing import NDArray

from beamchat.chat.jobs.embedder import Vectors

LANDMARKS = 3000  # the examples that a text is compared with; more are still all learnt from
SHARPNESS = 1.0  # of the kernel
RIDGE = 0.1
NAME_SCALE = 30.0  # from a cosine with a label's name to a logit
USUAL_SCALE = 12.0  # from a score to a logit, until the examples show another

Logs = NDArray[np.float64]  # log-probabilities, by label


def log_softmax(logits: NDArray[np.floating]) -> Logs:
    shifted = logits.astype(np.float64) - logits.max(axis=-1, keepdims=True)
    logs: Logs = shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return logs


class Classifier:
    def __init__(self, names: Vectors, examples: Vectors, labels: NDArray[np.intp]) -> None:
        """names: [labels, width]. examples: [n, width], whose `labels` are places among those."""
        self._names, self._weights = names, None
        if not len(examples):
            return
        points = np.concatenate([names, examples])  # a label's name is an example of it too
        targets = np.eye(len(names), dtype=np.float32)[np.r_[np.arange(len(names)), labels]]
        targets -= 1 / len(names)
        self._landmarks = points[np.random.default_rng(0).permutation(len(points))[:LANDMARKS]]
        # Nyström's features, whose products are the kernel's values.
        among = self._kernel(self._landmarks).astype(np.float64)
        whiten = _inverse_root(among, 1e-3)  # [landmarks, landmarks]
        features = self._kernel(points) @ whiten
        solve = _inverse_root(features.T @ features, RIDGE)
        features = features @ solve  # now the hat matrix is features @ features.T
        fitted = features.T @ targets
        self._weights = whiten @ (solve @ fitted)  # [landmarks, labels]
        leverage = np.einsum("nm,nm->n", features, features)[:, None]
        scores = (features @ fitted - leverage * targets) / (1 - leverage)
        self._left_out = scores[len(names) :]  # [n, labels]
        self._scale = _likeliest_scale(self._left_out, labels)

    def logs(self, vector: Vectors) -> Logs:
        if self._weights is None:
            return log_softmax(NAME_SCALE * (self._names @ vector))
        return log_softmax(self._scale * (self._kernel(vector) @ self._weights))

    def logs_left_out(self, example: int) -> Logs:
        """For one of the examples, as if it had not been among them."""
        return log_softmax(self._scale * self._left_out[example])

    def _kernel(self, vectors: Vectors) -> Vectors:
        values: Vectors = np.exp(SHARPNESS * (vectors @ self._landmarks.T - 1))
        return values


def _inverse_root(matrix: NDArray[np.floating], ridge: float) -> Vectors:
    """R, such that R @ R.T is the inverse of `matrix` with `ridge` added to its diagonal."""
    lower = np.linalg.cholesky(matrix + ridge * np.eye(len(matrix)))
    return np.linalg.inv(lower).T.astype(np.float32)


def _likeliest_scale(scores: Vectors, labels: NDArray[np.intp]) -> float:
    """A few examples that are all right don't prove certainty, so the usual scale is a prior."""

    def posterior(scale: float) -> float:
        logs = log_softmax(scale * scores)[np.arange(len(labels)), labels]
        return float(logs.sum() - np.log(scale / USUAL_SCALE) ** 2)

    return float(max(np.geomspace(0.25, 64, 113), key=posterior))
