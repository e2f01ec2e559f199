import tracemalloc

import numpy as np
import pytest

from beamchat.chat.verbs.label.classifier import RIDGE, SHARPNESS, Classifier

LABELS = 5


def unit(vectors):
    return (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)).astype(np.float32)


def clusters(seed, count):
    rng = np.random.default_rng(seed)
    names, labels = unit(rng.normal(size=(LABELS, 24))), rng.integers(LABELS, size=count)
    return names, unit(names[labels] + 0.35 * rng.normal(size=(count, 24))), labels


def textbook(names, examples, labels, vector):
    """[labels, 2]: likeness to each label's mean, and kernel ridge regression by a plain solve."""
    points, classes = np.r_[names, examples].astype(float), np.r_[np.arange(LABELS), labels]
    means = unit(np.array([points[classes == label].mean(0) for label in range(LABELS)]))
    gram = np.exp(SHARPNESS * (points @ points.T - 1)) + RIDGE * np.eye(len(points))
    weights = np.linalg.solve(gram, np.eye(LABELS)[classes] - 1 / LABELS)
    return np.c_[means @ vector, np.exp(SHARPNESS * (points @ vector - 1)) @ weights]


def centred(scores):
    """Log-probabilities are scores but for a constant."""
    return np.concatenate([each - each.mean(0) for each in scores])


@pytest.mark.parametrize("seed", range(3))
def test_scores_are_the_textbooks_and_leaving_one_out_is_refitting_without_it(seed):
    names, vectors, labels = clusters(seed, 50)
    examples, labels, new = vectors[:30], labels[:30], vectors[30:]
    classifier = Classifier(names, examples, labels, print)
    parts = centred(textbook(names, examples, labels, vector) for vector in new)
    logs = centred(map(classifier.logs, new))
    scales = np.linalg.lstsq(parts, logs)[0]  # two numbers, for a hundred scores
    assert (scales > 0).all()
    assert logs == pytest.approx(parts @ scales, abs=0.03)

    refitted = centred(
        textbook(names, np.delete(examples, i, 0), np.delete(labels, i), examples[i])
        for i in range(30)
    )
    left_out = centred(classifier.logs_left_out(range(30)))
    assert left_out == pytest.approx(refitted @ scales, abs=0.03)


@pytest.mark.parametrize("count", [0, 1, 40])
def test_probabilities_sum_to_one(count):
    names, examples, labels = clusters(0, count)
    classifier = Classifier(names, examples, labels, print)
    logs = [*map(classifier.logs, names), *(classifier.logs_left_out([n])[0] for n in range(count))]
    assert np.exp(logs).sum(1) == pytest.approx(1)


def test_examples_labelled_at_random_make_it_unsure():
    names, vectors, labels = clusters(0, 300)

    def sureness(labels):
        classifier = Classifier(names, vectors[:200], labels[:200], print)
        return np.mean([np.exp(classifier.logs(vector).max()) for vector in vectors[200:]])

    assert sureness(np.random.default_rng(0).permutation(labels)) < 0.35 < 0.6 < sureness(labels)


def test_memory_does_not_grow_with_examples_times_landmarks(monkeypatch):
    monkeypatch.setattr("beamchat.chat.verbs.label.classifier.LANDMARKS", 300)
    (names, vectors, labels), said = clusters(0, 40_000), []
    tracemalloc.start()
    classifier = Classifier(names, vectors, labels, said.append)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40_000 * 300 * 4 / 2
    assert (classifier.logs_left_out(range(500)).argmax(1) == labels[:500]).mean() > 0.85
    assert said == ["Learning from the examples."]
