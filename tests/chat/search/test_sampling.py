import math
from collections import Counter

import pytest
import torch
from transformers import MinPLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from beamchat.chat.errors import UsageError
from beamchat.chat.options.declarations import SearchOptions, merge
from beamchat.chat.search import start_search
from support.toy import END, Noise, Table, ToyTokenizer, drive, search, task_for

MODEL = Table(
    {
        "": {"a": 0.6, "b": 0.3, END: 0.1},
        "a": {"a": 0.25, END: 0.75},
        "b": {"a": 0.5, "b": 0.5},
    }
)
DRAWS = 1000


def distribution(temperature):
    def chance(before, piece):
        row = {p: value ** (1 / temperature) for p, value in MODEL.table[before].items()}
        return row[piece] / sum(row.values())

    paths = [("a", END), ("a", "a"), ("b", "a"), ("b", "b")]
    longer = {(a + b).removesuffix(END): chance("", a) * chance(a, b) for a, b in paths}
    return {"": chance("", END)} | longer


def sample(**options):
    tasks = (task_for(MODEL, seed=seed, **options) for seed in range(DRAWS))
    return [drive(start_search(task), MODEL).texts for task in tasks]


def assert_follows(texts, chances):
    counts = Counter(texts)
    assert counts.keys() <= chances.keys()
    for text, p in chances.items():
        assert abs(counts[text] / DRAWS - p) < 3.5 * math.sqrt(p * (1 - p) / DRAWS)


@pytest.mark.parametrize(("beams", "temperature"), [(1, 1), (3, 0.5)])
def test_first_answers_follow_the_models_distribution(beams, temperature):
    runs = sample(beams=beams, temperature=temperature, max_lag=0)
    assert_follows([texts[0] for texts in runs], distribution(temperature))


def test_second_answers_are_drawn_without_replacement():
    p = distribution(1)
    second = {b: sum(p[a] * p[b] / (1 - p[a]) for a in p if a != b) for b in p}
    assert_follows([texts[1] for texts in sample(beams=2, top=2, temperature=1)], second)


def test_the_seed_decides_the_first_answer_at_any_width():
    def first(seed, beams):
        model = Noise(ToyTokenizer("abcdef"), end_bonus=-2)
        return search(model, temperature=1, seed=seed, beams=beams, top=beams).texts[0]

    firsts = [first(seed, 1) for seed in range(10)]
    assert firsts == [first(seed, 4) for seed in range(10)]
    assert len(set(firsts)) > 5


def test_a_temperature_near_zero_is_greedy():
    model = Noise(ToyTokenizer("abcdef"), end_bonus=-3)
    assert search(model, temperature=1e-40).texts == search(model, beams=1).texts


@pytest.mark.parametrize(
    "narrowing",
    [
        {"top_k": 3},
        {"top_p": 0.6},
        {"top_p": 0.0},
        {"min_p": 0.2},
        {"top_k": 99},
        {"top_k": 6, "top_p": 0.9, "min_p": 0.05},
    ],
)
@pytest.mark.parametrize("temperature", [0.7, 2.0])
def test_narrowing_leaves_the_tokens_that_transformers_leaves(narrowing, temperature):
    warpers = {"top_k": TopKLogitsWarper, "top_p": TopPLogitsWarper, "min_p": MinPLogitsWarper}
    for seed in range(5):
        model = Noise(ToyTokenizer("abcdefghijk"), seed)
        scores = torch.tensor(model(()))[None] / temperature
        for name, value in narrowing.items():
            scores = warpers[name](value)(None, scores)
        all_draws = {"beams": 12, "top": 12, "max_new_tokens": 1, "temperature": temperature}
        drawn = [answer.token_ids[0] for answer in search(model, **all_draws, **narrowing).answers]
        assert sorted(drawn) == scores[0].isfinite().nonzero()[:, 0].tolist()


def test_what_narrowing_leaves_is_drawn_in_proportion():
    runs = sample(beams=1, temperature=1, top_k=2, max_new_tokens=1)
    assert_follows([texts[0] for texts in runs], {"a": 2 / 3, "b": 1 / 3})


@pytest.mark.parametrize("narrowing", [{"top_k": 5}, {"top_p": 0.9}, {"min_p": 0.1}])
def test_narrowing_needs_a_temperature_and_goes_with_it(narrowing):
    with pytest.raises(UsageError, match="give a --temperature"):
        SearchOptions.of(narrowing)
    assert merge(narrowing | {"temperature": 1}, {"temperature": 0}) == {"temperature": 0}
