import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from beamchat.chat.errors import UsageError
from support.toy import END, Noise, Table, ToyTokenizer, rescore, script, search

LETTERS = ToyTokenizer("abcde")


@pytest.mark.parametrize("prompt_length", [5, 500])
@pytest.mark.parametrize(("length_penalty", "winner"), [(1, "bbb"), (0, "a")])
def test_length_penalty_counts_the_answer_alone(prompt_length, length_penalty, winner):
    p = math.exp(-0.4)
    model = Table(
        {
            "": {"a": math.exp(-0.9), "b": math.exp(-0.6)},
            "a": {END: math.exp(-0.1)},
            "b": {"b": math.exp(-0.2)},
            "b|b": {"b": p},
            "b|b|b": {END: p},
        }
    )
    [best] = search(model, prompt=[1] * prompt_length, length_penalty=length_penalty).answers
    assert best.text == winner
    assert best.score == pytest.approx(-0.4 if length_penalty else -1.0, abs=1e-6)


def test_the_empty_answer_competes_like_any_other():
    model = Table({"": {END: 0.55, "a": 0.45}})
    assert search(model, length_penalty=0, top=2).texts == ["", "a"]
    assert search(model, length_penalty=1, top=2).texts == ["a", ""]


def test_two_end_tokens_leave_the_beam_full():
    model = Table({"*": {END: 0.35, "<end2>": 0.3, "a": 0.15, "b": 0.12, "c": 0.08}})
    run = search(model, beams=3, top=3, patience=2, score_fn=lambda total, length: total)
    assert {len(step.tokens) for step in run.steps[:-1]} == {3}
    for end in (END, "<end2>"):
        model.table = {"": {"a": 1.0}, "a": {end: 1.0}}
        assert search(model).answers[0].token_ids == model.tokenizer.ids("a", end)


def test_an_end_outside_the_best_candidates_does_not_finish():
    model = Table({"": {"a": 0.4, "b": 0.35, END: 0.25}, "*": {END: 0.1}})
    assert search(model, beams=2, length_penalty=0).texts == ["a"]
    assert search(model, beams=3, length_penalty=0).texts == [""]


def test_patience_waits_for_a_better_answer_at_the_limit():
    model = Table({"": {END: 0.6, "a": 0.05}, "*": {"a": 1.0}})  # "a" * 6 is the first to lead
    assert search(model, patience=4).texts == [""]
    assert search(model, patience=5).texts == ["a" * 20]
    assert search(model, patience=100).answers[0].finish_reason == "length"


def test_width_one_stops_at_its_first_end():
    model = Table({"": {END: 0.6, "a": 0.4}, "*": {"a": 1.0}})
    assert search(model, beams=1, patience=100).texts == [""]


def test_ties_go_to_the_earlier_beam_then_the_lower_id():
    model = Table({"*": {"a": 0.25, "b": 0.25, "c": 0.25, "d": 0.25}})
    assert search(model, beams=3, top=3, max_new_tokens=2).texts == ["aa", "ab", "ac"]


@pytest.mark.parametrize("length_penalty", [-0.5, 0, 1, 2])
@pytest.mark.parametrize("seed", range(3))
def test_a_wide_enough_search_equals_brute_force(seed, length_penalty):
    model = Noise(ToyTokenizer("abc"), seed)
    bodies = [body for n in range(5) for body in itertools.product((1, 2, 3), repeat=n)]
    every = [list(body) if len(body) == 4 else [*body, 0] for body in bodies]
    every.sort(key=lambda ids: -rescore(model, ids) / len(ids) ** length_penalty)
    options = {"beams": 121, "top": 121, "max_new_tokens": 4, "patience": 10}
    answers = search(model, length_penalty=length_penalty, **options).answers
    assert [answer.token_ids for answer in answers] == every


def test_a_constant_added_to_every_logit_changes_nothing():
    class Shifted(Noise):
        def __call__(self, answer):
            return super().__call__(answer) + 10

    options = {"repetition_penalty": 1.3, "no_repeat_ngram": 3, "max_lag": 4, "min_new_tokens": 9}
    for seed in range(5):
        plain, shifted = (search(kind(LETTERS, seed), **options) for kind in (Noise, Shifted))
        assert plain.texts == shifted.texts


def test_two_tokenisations_of_one_text_are_listed_once():
    model = Table({"": {"ab": 0.4, "a": 0.3, "c": 0.2, "d": 0.1}, "a": {"b": 1.0}})
    assert search(model, beams=4, top=3).texts == ["ab", "c"]


def test_padding_rows_are_never_chosen():
    model = Table({"": {"a": 0.001}, "a": {END: 0.001}})
    assert search(model, beams=5, top=5).texts == ["a"]


def test_a_marker_that_is_no_end_token_has_no_text():
    [answer] = search(script("a", "<marker>", "b")).answers
    assert (answer.text, len(answer.token_ids)) == ("ab", 4)


def test_minimum_length_holds_off_end_tokens_and_stop_strings():
    model = Table({"*": {END: 0.5, ".": 0.3, "a": 0.2}})
    assert search(model, min_new_tokens=3, stop=".", length_penalty=0).texts == ["aaa"]


def test_a_beam_goes_on_however_many_of_its_tokens_stop():
    stopping = {f"{n}.": 0.04 for n in range(20)}
    model = Table({"": stopping | {"a": 0.01}, "*": {"a": 1.0}})
    assert search(model, beams=2, stop=".", patience=5).texts == ["a" * 20]


def test_the_lag_drops_a_beam_that_would_have_won_later():
    model = Table(
        {
            "": {"a": 0.6, "b": 0.4},
            "a": {"x": 1.0},
            "b": {"x": 1.0},
            "a|x": {"x": 0.1},
            "b|x": {"x": 1.0},
        }
    )
    assert [search(model, max_lag=lag).texts[0] for lag in (0, 1, 2)] == ["axx", "axx", "bxx"]
    assert search(model, max_lag=0, top=2).texts == ["bxx", "axx"]


def test_the_lag_drops_a_finished_answer_that_falls_behind():
    model = Table({"": {"a": 0.6, END: 0.4}, "a": {"a": 1.0}, "a|a": {END: 0.001}})
    assert search(model, max_lag=2, length_penalty=0).texts == [""]
    assert search(model, max_lag=1, length_penalty=0).texts == ["aa"]


def test_the_tail_is_as_short_as_the_lag():
    run = search(Noise(LETTERS), max_lag=4, min_new_tokens=60, max_new_tokens=60)
    assert run.search.max_tail == 5


def test_score_fn_ranks_the_answers():
    model = Table({"*": {END: 0.5, "a": 0.5}})
    [best] = search(model, patience=9, score_fn=lambda total, length: -abs(length - 4)).answers
    assert (best.text, best.score) == ("aaa", 0)


def test_penalty_fn_sees_the_answer_and_changes_its_scores():
    def alternate(answer, logprobs):
        assert np.exp(logprobs).sum() == pytest.approx(1)
        logprobs[answer[-1:]] = -np.inf
        return logprobs - 1

    model = Table({"*": {"a": 0.75, "b": 0.25}})
    [best] = search(model, penalty_fn=alternate, max_new_tokens=3).answers
    assert best.text == "aba"
    assert best.score == pytest.approx(best.logprob / 3 - 1)


@pytest.mark.parametrize(
    "function",
    [
        {"penalty_fn": lambda answer, row: None},
        {"penalty_fn": lambda answer, row: row[1:]},
        {"penalty_fn": lambda answer, row: row * np.nan},
        {"score_fn": lambda total, length: None},
        {"score_fn": lambda total, length: math.nan},
    ],
)
def test_a_function_that_returns_nonsense_is_named(function):
    with pytest.raises(UsageError, match=next(iter(function))):
        search(Noise(LETTERS), **function)


@st.composite
def any_options(draw):
    groups = draw(st.sampled_from([1, 1, 1, 2, 3]))
    beams = groups * draw(st.integers(1, 4))
    return {
        "beams": beams,
        "groups": groups,
        "top": draw(st.sampled_from([1, 1, beams])),
        "max_new_tokens": draw(st.integers(3, 16)),
        "min_new_tokens": draw(st.integers(0, 3)),
        "max_lag": draw(st.sampled_from([None, 0, 1, 2, 5])),
        "patience": draw(st.sampled_from([0, 2, 50])),
        "repetition_penalty": draw(st.sampled_from([1, 0.8, 1.5])),
        "penalty_on": draw(st.sampled_from(["logits", "logprobs"])),
        "no_repeat_ngram": draw(st.integers(0, 3)),
        "penalize_prompt": draw(st.booleans()),
        "stop": draw(st.sampled_from([(), ("ab",), ("é a", "bb")])),
        "temperature": draw(st.sampled_from([0, 0, 1.5])),
        "max_similarity": draw(st.sampled_from([100, 50])),
        "strip_space": draw(st.booleans()),
    }


@settings(max_examples=400)
@given(any_options(), st.integers(0, 1000))
def test_every_search_keeps_the_contract(options, seed):
    """`search` checks the rows of each step, the streamed pieces and the log-probabilities."""
    tokenizer = ToyTokenizer(["<end2>", "<marker>", "a", " a", "b", " ", b"\xc3", b"\xa9"])
    model = Noise(tokenizer, seed, padding=2, end_bonus=-1)
    run = search(model, watch=True, prompt=[3, 5, 3, 5], **options)
    assert len(set(run.texts)) == len(run.texts) <= options["top"]
    scores = [answer.score for answer in run.answers]
    assert scores == sorted(scores, reverse=True)
    for answer, row in zip(run.answers, run.rows, strict=True):
        assert len(row) >= len(answer.token_ids) - 1
        assert max(answer.token_ids) < tokenizer.size
        assert not any(stop in answer.text for stop in options["stop"])
