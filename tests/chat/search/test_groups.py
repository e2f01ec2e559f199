import json
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from beamchat.chat.search import start_search
from support.toy import END, Noise, Table, ToyTokenizer, drive, rescore, search, task_for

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


def on_runs(model, groups, avoid=(), **options):
    options |= {"beams": groups, "groups": groups, "top": groups, "diversity_on": "runs"}
    task = replace(task_for(model, **{"diversity_penalty": 3} | options), avoid=avoid)
    return drive(start_search(task), model)


def test_a_run_is_paid_for_wherever_the_other_answer_has_it():
    model = Table({"": {"x": 1}, "x": {"a": 1}, "x|a": {"b": 1}, "x|a|b": {"c": 0.6, "d": 0.4}})
    assert on_runs(model, 1, avoid=("abc",)).texts == ["xabd"]
    assert on_runs(model, 1, avoid=("bc", "xbc")).texts == ["xabc"]


@pytest.mark.parametrize("cost", [3, 1e9])
@pytest.mark.parametrize(("chance", "texts"), [(0.095, ["ab", "ac"]), (0.085, ["ab"])])
def test_no_penalty_on_runs_makes_a_beam_take_an_implausible_token(chance, texts, cost):
    model = Table({"": {"z": 0.01, "a": 0.99}, "a": {"c": chance, "b": 0.9}})
    assert on_runs(model, 2, diversity_penalty=cost).texts == texts


def test_what_is_plausible_is_judged_among_what_a_constraint_allows():
    model = Table({"": {"x": 0.997, "a": 0.002, "b": 0.001}})
    assert on_runs(model, 2, regex="[ab]").texts == ["a", "b"]


@pytest.mark.parametrize("seed", range(5))
def test_groups_on_runs_choose_as_a_plain_rewrite_of_the_rule_does(seed):
    model, cost, length = Noise(ToyTokenizer("abcd"), seed, end_bonus=-50), 1.5, 12
    answers, totals = [(), (), ()], [0.0] * 3
    for _ in range(length):
        for group, answer in enumerate(answers):
            row = model(answer) - np.logaddexp.reduce(model(answer))
            others = [(1, 2, 2, 1), *answers[:group], *answers[group + 1 :]]
            runs = {other[max(i - 2, 0) : i + 1] for other in others for i in range(len(other))}
            taken = np.array([(*answer[-2:], token) in runs for token in range(len(row))])
            row -= cost * taken.any() * (taken | (row <= row.max() + math.log(0.1)))
            answers[group], totals[group] = (*answer, int(row.argmax())), totals[group] + row.max()
    options = {"diversity_penalty": cost, "max_new_tokens": length, "length_penalty": 0}
    found = on_runs(model, 3, avoid=("abba",), penalty_fn=lambda _, row: row, **options).answers
    assert {tuple(a.token_ids): a.score for a in found} == pytest.approx(
        dict(zip(answers, totals, strict=True)), abs=1e-4
    )
    assert [a.logprob for a in found] == pytest.approx(
        [rescore(model, a.token_ids) for a in found], abs=1e-4
    )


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
