"""A search that reasons first, on toy models whose tags are one token, a marker or several."""

import dataclasses
import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from beamchat.chat.errors import ConstraintError
from beamchat.chat.search import start_search
from beamchat.chat.search.protocol import ReasoningBlock
from support.toy import (
    END,
    Intent,
    Noise,
    Table,
    ToyTokenizer,
    byte_tokenizer,
    drive,
    script,
    search,
    task_for,
)

# To a toy tokenizer, a str in angle brackets is a marker, and bytes are text.
TAGS = {
    "token": ([b"<think>"], [b"</think>"]),
    "marker": (["<think>"], ["</think>"]),
    "several": (["<th", "ink", ">\n"], ["</", "think", ">\n"]),
}
BYTES = byte_tokenizer(b"<think>", b"</think>")


def block(model, opened=False, budget=None):
    pieces = model.tokenizer.pieces
    markers = tuple((tag, pieces.index(tag)) for tag in ("<think>", "</think>") if tag in pieces)
    return ReasoningBlock(
        start="<think>", end="</think>", markers=markers, opened=opened, budget=budget
    )


def think(model, /, opened=False, budget=None, **options):
    return search(model, reasoning=block(model, opened, budget), **options)


@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.parametrize("opened", [False, True])
@pytest.mark.parametrize("kind", TAGS)
def test_reasoning_is_set_apart(kind, opened, beams):
    start, end = TAGS[kind]
    pieces = [*([] if opened else start), "\n", "Hm", ", so", "\n", *end, "\n", "Four", "."]
    model = script(*pieces)
    run = think(model, opened, beams=beams, watch=True)
    [answer] = run.answers
    assert (answer.reasoning, answer.text, answer.finish_reason) == ("Hm, so", "Four.", "stop")
    assert answer.token_ids == model.tokenizer.ids(*pieces, END)
    assert [p.reasoning for p in run.progress if p.reasoning] == ["Hm", ", so"]
    assert not any("<" in p.draft + p.reasoning_draft for p in run.progress)
    assert run.search.notices == []


def test_the_reasoning_has_a_draft_until_the_beams_agree():
    model = Table({"": {"a": 0.6, "b": 0.4}, "a": {"x": 0.1}, "b": {b"</think>": 1.0}})
    run = think(model, opened=True)
    assert (run.progress[0].reasoning, run.progress[0].reasoning_draft) == ("", "a")
    assert run.answers[0].reasoning == "b"


@pytest.mark.parametrize("pieces", [["Hi"], ["<th", "ead>"], ["\n", " ", "<", "b"], []])
def test_an_answer_that_only_begins_like_the_tag_is_as_without_reasoning(pieces):
    assert think(script(*pieces)).answers == search(script(*pieces)).answers


@pytest.mark.parametrize("seed", range(5))
def test_a_model_that_never_opens_a_block_gives_the_same_answers(seed):
    model = Noise(ToyTokenizer(["a", "b", "<", "th", " "]), seed)
    assert think(model, top=3).answers == search(model, top=3).answers


def test_no_runner_up_opens_a_block_that_the_best_did_not():
    model = Table({"": {"a": 0.5, b"<think>": 0.3, "b": 0.2}})
    assert think(model, top=3).texts == ["a", "b"]


def test_text_that_shares_a_token_with_a_tag_is_kept():
    [answer] = think(script(" <think>So", " yes</think> Four", ".")).answers
    assert (answer.reasoning, answer.text) == ("So yes", "Four.")


def test_an_empty_block_is_no_reasoning():
    run = think(script(b"<think>", "\n\n", b"</think>", " Hi"), think=True)
    [answer] = run.answers
    assert run.search.notices == ["The model chose to answer without reasoning."]
    assert (answer.reasoning, answer.text) == (None, "Hi")


def test_a_stop_string_and_the_minimum_length_bind_the_answer():
    model = Intent(BYTES, "<think>a. b.</think>\n\nc. d")
    [answer] = think(model, stop=".").answers
    assert (answer.reasoning, answer.text) == ("a. b.", "c")
    model = Table({"": {b"</think>": 1.0}, "*": {END: 0.9, "x": 0.1}})
    assert think(model, opened=True, min_new_tokens=3, beams=1).texts == ["xxx"]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ('{"a": 1}', {"json_schema": {"type": "object"}}),
        ("42", {"regex": r"\d+"}),
        ("no", {"choice": ["yes", "no"]}),
        ("I do", {"require": "do"}),
    ],
)
def test_a_constraint_binds_the_answer(text, options):
    model = Intent(BYTES, f"Let me do it\n</think>\n\n{text}")
    best = think(model, opened=True, max_new_tokens=40, **options).answers[0]
    assert (best.reasoning, best.text) == ("Let me do it", text)


@pytest.mark.parametrize("opened", [False, True])
def test_a_constraints_notice_is_passed_on(opened):
    model, schema = (
        Intent(BYTES, "a</think>7" if opened else "7"),
        {"type": "integer", "minimun": 1},
    )
    [notice] = think(model, opened, json_schema=schema).search.notices
    assert "minimun" in notice


def test_a_constraint_lets_no_turn_end_while_reasoning():
    model = Table({"": {END: 0.9, b"</think>": 0.1}, "*": {"a": 0.5, END: 0.5}})
    assert think(model, opened=True, regex="a").texts == ["a"]


@pytest.mark.parametrize(("budget", "reasoning"), [(0, None), (3, "aaa")])
@pytest.mark.parametrize("end", [b"</think>", "</think>"])
def test_the_budget_closes_the_block(budget, reasoning, end):
    model = Table({"*": {"a": 0.9, "\n": 0.01, end: 0.01, END: 0.01}})
    model.table["|".join(map(str, [*"a" * budget, "\n", end]))] = {END: 1.0}
    [answer] = think(model, opened=True, budget=budget).answers
    assert answer.token_ids == model.tokenizer.ids(*"a" * budget, "\n", end, END)
    assert (answer.reasoning, answer.finish_reason) == (reasoning, "stop")


def test_a_search_cut_off_while_reasoning_says_so():
    model = script(b"<think>", *"abcdef")
    run = think(model, max_new_tokens=4)
    [answer] = run.answers
    assert (answer.reasoning, answer.text, answer.finish_reason) == ("abc", "", "length")
    assert "cut off while reasoning, after 4 tokens" in run.search.notices[0]
    with pytest.raises(ConstraintError, match="cut off while reasoning"):
        think(model, max_new_tokens=4, regex="a")
    assert "ended its turn while reasoning" in think(model).search.notices[0]


def test_json_that_does_not_finish_shows_how_far_it_got():
    text = json.dumps({"name": "Kari Nordmann"})
    model, options = Intent(BYTES, text), {"json_schema": {"type": "object"}, "beams": 1}
    with pytest.raises(ConstraintError, match=r'\(-n\).*\n\{"name": "Kari$'):
        search(model, max_new_tokens=14, **options)
    task = dataclasses.replace(task_for(model, max_new_tokens=14, **options), allow_unfinished=True)
    run = drive(start_search(task), model)
    assert [(a.text, a.finish_reason) for a in run.answers] == [(text[:14], "length")]
    assert "".join(run.pieces) == text[:14]


class Thinker(Noise):
    """Random, but for a leaning to begin with the first piece."""

    def __call__(self, answer):
        logits = super().__call__(answer)
        logits[1] += 0 if answer else 4
        return logits


@settings(max_examples=100)
@given(
    st.integers(0, 1000),
    st.booleans(),
    st.sampled_from([None, 0, 1, 4]),
    st.fixed_dictionaries(
        {
            "max_new_tokens": st.integers(2, 16),
            "min_new_tokens": st.integers(0, 2),
            "max_lag": st.sampled_from([None, 0, 2]),
            "temperature": st.sampled_from([0, 1.5]),
            "stop": st.sampled_from([(), ("a",)]),
        }
    ),
    st.sampled_from([{"beams": 1}, {"beams": 3, "top": 3}, {"beams": 4, "groups": 2}]),
)
def test_every_search_that_reasons_keeps_the_contract(seed, opened, budget, options, width):
    """`search` checks the rows of each step, the streamed pieces and the log-probabilities."""
    pieces = ["<think>", "</think>", "</th", "ink>a", "a", " ", "\n", b"\xc3", b"\xa9"]
    run = think(Thinker(ToyTokenizer(pieces), seed, padding=1), opened, budget, **options, **width)
    for answer in run.answers:
        assert len(answer.token_ids) <= options["max_new_tokens"]
        assert answer.reasoning == run.answers[0].reasoning
        assert "</think>" not in (answer.reasoning or "")
        assert not any(stop in answer.text for stop in options["stop"])
        assert math.isfinite(answer.logprob)
