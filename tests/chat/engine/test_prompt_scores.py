"""The log-probabilities of a prompt's own tokens, against transformers'."""

from dataclasses import replace

import numpy as np
import pytest

from beamchat import Chatbot, InputError, UsageError
from beamchat.chat.engine.request import Request
from beamchat.chat.options.declarations import SearchOptions
from beamchat.models.cache.states import SHORT_OF_END
from support.checkpoints import save_tiny_chat_model
from support.families import FAMILIES
from support.models import load_oracle, log_softmax, oracle_logits, outcome, random_ids

OPTIONS = SearchOptions.of({"max_new_tokens": 4, "logprobs": 3})


@pytest.fixture(scope="module", params=["llama", "lfm2", "qwen3_5"])
def folder(request, tmp_path_factory):
    _, model_type, sizes = FAMILIES[request.param]
    return save_tiny_chat_model(tmp_path_factory.mktemp("model"), model_type=model_type, **sizes)


def scores(engine, ids, start):
    return engine.answer(Request(tuple(ids), OPTIONS, score_from=start, prompt_only=True))


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_they_are_transformers_from_any_position_cold_or_warm(folder, backend):
    engine, ids = Chatbot.load(folder, backend=backend)._engine, random_ids(320)
    expected = log_softmax(oracle_logits(load_oracle(folder), ids))
    for start in (250, 1, 319, 320, 100):
        result = scores(engine, ids, start)
        assert [token.id for token in result.prompt_logprobs] == ids[start:]
        assert result.answers[0].token_ids == []
        for token, row in zip(result.prompt_logprobs, expected[start - 1 :], strict=False):
            found = [token.logprob, *(other.logprob for other in token.top)]
            np.testing.assert_allclose(found, [row[token.id], *np.sort(row)[:-4:-1]], atol=1e-3)


def test_an_answer_is_rescored_without_reading_its_prompt_again(folder):
    engine, ids = Chatbot.load(folder)._engine, random_ids(100)
    [answer] = engine.answer(Request(tuple(ids), OPTIONS)).answers
    result = scores(engine, ids + answer.token_ids, len(ids))
    assert len(ids) - SHORT_OF_END <= result.usage.reused_tokens < len(ids)
    assert [token.logprob for token in result.prompt_logprobs] == pytest.approx(
        [token.logprob for token in answer.logprobs], abs=1e-5
    )


@pytest.mark.parametrize("budget", [None, 64])
def test_scoring_changes_no_answer(tiny_model, budget):
    request = Request(tuple(random_ids(150)), OPTIONS)
    plain, scored = (
        Chatbot.load(tiny_model, kv_budget=budget)._engine.answer(replace(request, score_from=at))
        for at in (None, 1)
    )
    assert outcome(scored) == outcome(plain)
    assert (plain.prompt_logprobs, len(scored.prompt_logprobs)) == (None, 149)


def test_a_prompt_alone_may_fill_the_context_and_its_first_token_has_no_score(tmp_path):
    engine = Chatbot.load(save_tiny_chat_model(tmp_path, max_position_embeddings=32))._engine
    assert len(scores(engine, random_ids(32), 1).prompt_logprobs) == 31
    with pytest.raises(InputError, match="context"):
        scores(engine, random_ids(33), 1)
    for start in (0, 9):
        with pytest.raises(UsageError, match="from 1 to 8"):
            scores(engine, random_ids(8), start)
