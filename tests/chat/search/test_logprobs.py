import json
from dataclasses import replace

import numpy as np
import pytest

from beamchat.chat.search.protocol import ReasoningBlock
from support.toy import Intent, Noise, byte_tokenizer, search

BYTES = byte_tokenizer("<think>", "</think>", "yes", "no")
BLOCK = ReasoningBlock(start="[", end="]", markers=(), opened=False, budget=None)


def assert_rescored(model, answer, count):
    assert [token.id for token in answer.logprobs] == answer.token_ids
    for place, token in enumerate(answer.logprobs):
        row = np.float64(model(tuple(answer.token_ids[:place])))
        row -= np.logaddexp.reduce(row)
        assert token.logprob == pytest.approx(row[token.id], abs=1e-4)
        assert [other.id for other in token.top] == list(np.argsort(-row[: BYTES.size])[:count])
        assert [o.logprob for o in token.top] == pytest.approx(
            [row[o.id] for o in token.top], abs=1e-4
        )


@pytest.mark.parametrize("count", [0, 3])
@pytest.mark.parametrize(
    "options",
    [
        {"beams": 1},
        {"top": 3, "repetition_penalty": 1.5, "penalty_on": "logits", "no_repeat_ngram": 1},
        {"max_lag": 1, "stop": "a"},
        {"top": 3, "groups": 3},
        {"top": 2, "temperature": 0.8, "top_k": 9},
        {"top": 2, "regex": "[ab]forced[cd]"},
        {"top": 2, "choice": ["yes", "no", "not yet"]},
        {"top": 2, "choice": ["yes", "no", "not yet"], "calibrate": True, "baseline": [0, -1, -2]},
    ],
)
def test_they_are_the_models_own_and_change_no_answer(options, count):
    model = Noise(BYTES, padding=2, end_bonus=4)
    answers = search(model, logprobs=count, **options).answers
    for answer in answers:
        assert_rescored(model, answer, count)
    assert [replace(a, logprobs=None) for a in answers] == search(model, **options).answers


@pytest.mark.parametrize("text", ["[hm]\n\nyes", " no"])
@pytest.mark.parametrize("budget", [None, 1])
def test_they_cover_the_reasoning(text, budget):
    model = Intent(BYTES, text)
    [answer] = search(model, logprobs=2, reasoning=replace(BLOCK, budget=budget)).answers
    assert_rescored(model, answer, 2)


def test_json_has_the_bytes_of_a_split_character():
    [answer] = search(Intent(BYTES, "é"), logprobs=1).answers
    tokens = json.loads(json.dumps(answer.to_dict()))["logprobs"]
    assert [token["bytes"] for token in tokens] == [[0xC3], [0xA9], []]
    assert tokens[0]["top"] == [{k: tokens[0][k] for k in ("id", "text", "bytes", "logprob")}]
    assert "logprobs" not in search(Intent(BYTES, "é")).answers[0].to_dict()
