import json
import math
from pathlib import Path

import pytest

from support.toy import END, Table, search

ORACLE = json.loads((Path(__file__).parents[2] / "fixtures/groups/answers.json").read_text())


def test_a_huge_penalty_makes_the_first_tokens_differ():
    model = Table({"*": {"a": 0.98, "b": 0.01, "c": 0.005}})
    run = search(model, beams=2, groups=2, top=2, diversity_penalty=1e9, max_new_tokens=3)
    assert run.texts == ["aaa", "bbb"]


def test_the_penalty_counts_each_earlier_beam_and_precedes_the_repetition_penalty():
    model = Table({"": {"a": 0.5, "b": 0.001}})
    options = {"prompt": [1], "penalize_prompt": True, "repetition_penalty": 2}
    run = search(
        model, beams=3, groups=3, diversity_penalty=0.25, length_penalty=0, watch=True, **options
    )
    scores = [view.score for view in run.progress[0].beams]
    assert scores == pytest.approx([2 * (math.log(0.5) - 0.25 * n) for n in range(3)], abs=1e-5)


def test_a_group_that_has_stopped_costs_the_others_nothing():
    model = Table({"": {"a": 0.6, "b": 0.4}, "a": {END: 1.0}, "b": {"b": 1.0}, "b|b": {"a": 1.0}})
    run = search(model, beams=2, groups=2, top=2, diversity_penalty=5, length_penalty=0)
    assert [(a.text, a.score) for a in run.answers] == [
        ("a", pytest.approx(math.log(0.6))),
        ("bba", pytest.approx(math.log(0.4))),
    ]
    assert [len(step.tokens) for step in run.steps] == [2, 1, 1, 0]


@pytest.fixture(scope="module")
def bot():
    from beamchat import Chatbot

    return Chatbot.load(ORACLE["model"])


@pytest.mark.real_model
@pytest.mark.parametrize("case", ORACLE["cases"], ids=lambda case: case["prompt"])
def test_groups_give_the_answers_of_transformers(bot, case):
    options = {"preset": "exact", "penalize_prompt": True, "penalty_on": "logprobs"}
    options |= {"length_penalty": 1, "patience": 0, "max_similarity": 100, **case["options"]}
    answers = bot.generate(case["prompt"], **options).answers
    texts = list(dict.fromkeys(case["texts"]))
    assert [answer.text for answer in answers] == texts
    scores = [case["scores"][case["texts"].index(text)] for text in texts]
    assert [answer.score for answer in answers] == pytest.approx(scores, abs=1e-3)
