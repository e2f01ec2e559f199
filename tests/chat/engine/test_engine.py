"""The loop that joins searches and the model, through the Python API."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from beamchat import Chatbot, InputError, UsageError
from beamchat.chat.engine.request import Request
from beamchat.chat.options.declarations import SearchOptions
from beamchat.models.transformer import Transformer
from support.models import load_oracle, log_softmax, oracle_logits, outcome, random_ids

SHORT = {"max_new_tokens": 12}
PROMPTS = ["hello", "the quick brown fox " * 30, "one two three", "of and to", "a"]


@pytest.fixture
def bot(tiny_model):
    return Chatbot.load(tiny_model)


@pytest.fixture
def passes(monkeypatch):
    """What the model is asked: ("prefill", tokens) or ("step", searches)."""
    calls = []
    for method, kind in (("prefill", "prefill"), ("decode_step", "step")):

        def spy(self, tokens, cache, kind=kind, real=getattr(Transformer, method)):  # noqa: B008
            calls.append((kind, len(tokens)))
            return real(self, tokens, cache)

        monkeypatch.setattr(Transformer, method, spy)
    return calls


@pytest.mark.parametrize("backend", ["native", "torch"])
@pytest.mark.parametrize(
    "options",
    [
        {"max_lag": 3},
        {"top": 5},
        {"preset": "classic"},
        {"beams": 6, "groups": 3, "top": 6},
        {"temperature": 0.8, "top": 3},
        {"regex": "(the quick|hello) world [a-z]{3} and to", "top": 3},
        {"choice": ["the fox", "the", "hello world"], "calibrate": True, "top": 3},
        {"require": "brown fox"},
    ],
    ids=str,
)
def test_each_logprob_equals_a_rescoring_without_a_cache(tiny_model, backend, options):
    bot, oracle = Chatbot.load(tiny_model, backend=backend), load_oracle(tiny_model)
    prompt = bot._engine.prompter.chat([{"role": "user", "content": "hello"}])
    for answer in bot.generate("hello", **options, max_new_tokens=30).answers:
        ids = answer.token_ids
        logprobs = log_softmax(oracle_logits(oracle, prompt + ids))[len(prompt) - 1 : -1]
        assert answer.logprob == pytest.approx(logprobs[np.arange(len(ids)), ids].sum(), abs=1e-3)


def test_the_prompt_goes_through_the_model_once_whatever_the_groups(bot, passes):
    result = bot.generate("hello", beams=6, groups=3, min_new_tokens=5, max_new_tokens=5)
    assert passes == [("prefill", result.usage.prompt_tokens)] + [("step", 1)] * 4
    assert result.timing.steps == 5


@pytest.mark.parametrize("options", [{}, {"max_lag": 2}, {"top": 3}, {"stop": "e"}], ids=str)
def test_streamed_pieces_join_to_the_answer(bot, options):
    options = options | {"max_new_tokens": 60}
    assert (
        "".join(bot.stream("hello", **options)) == bot.generate("hello", **options).answers[0].text
    )


@pytest.mark.parametrize("batch_size", [None, 1, 2])
@pytest.mark.parametrize("options", [SHORT, {**SHORT, "temperature": 1, "seed": 3}], ids=str)
def test_an_answer_does_not_depend_on_its_neighbours(tiny_model, bot, batch_size, options):
    alone = [outcome(Chatbot.load(tiny_model).generate(p, **options)) for p in PROMPTS]
    together = bot.batch(PROMPTS + PROMPTS[::-1], batch_size=batch_size, **options)
    assert list(map(outcome, together)) == alone + alone[::-1]


def test_a_finished_searchs_place_is_refilled_at_once(bot, passes):
    lengths = [9, 3, 3, 3, 3]
    requests = [
        Request((5, n), SearchOptions.of({"min_new_tokens": n, "max_new_tokens": n}))
        for n in lengths
    ]
    results = bot._engine.results(requests, batch_size=2)
    assert [result.usage.completion_tokens for result in results] == lengths
    assert [searches for kind, searches in passes if kind == "step"] == [2] * 8


def test_a_shared_head_is_read_once(bot, passes):
    head = random_ids(100)
    list(bot.batch([(*head, own, own) for own in range(5, 45)], **SHORT))
    assert [tokens for kind, tokens in passes if kind == "prefill"] == [102] + [2] * 39


def test_a_batch_is_lazy(bot):
    drawn = itertools.count()
    endless = (f"one {next(drawn)}" for _ in itertools.repeat(None))
    assert next(bot.batch(endless, batch_size=3, **SHORT)).answers
    assert next(drawn) < 10


@pytest.mark.parametrize("bad", ["word " * 3000, [{"role": "user"}], (), (400,)], ids=range(4))
def test_a_bad_prompt_raises_in_its_turn(bot, bad):
    results = bot.batch(["hello", bad, "world"], **SHORT)
    assert next(results).answers
    with pytest.raises(InputError):
        next(results)


def test_the_answer_shrinks_to_what_the_context_has_room_for(bot):
    prompt = tuple(random_ids(2045))
    answer = bot.generate(prompt, min_new_tokens=3).answers[0]
    assert (len(answer.token_ids), answer.finish_reason) == (3, "length")
    with pytest.raises(InputError, match=r"2,045 tokens.*at least 4.*2,048"):
        bot.generate(prompt, min_new_tokens=4)


def test_one_bot_serves_several_threads(tiny_model, bot):
    expected = [outcome(Chatbot.load(tiny_model).generate(p, **SHORT)) for p in PROMPTS]
    with ThreadPoolExecutor(4) as threads:
        answers = threads.map(lambda p: outcome(bot.generate(p, **SHORT)), PROMPTS * 8)
        assert list(answers) == expected * 8


def test_streams_may_interleave_or_be_dropped(bot):
    options = {"max_new_tokens": 40, "min_new_tokens": 40, "max_lag": 1}
    expected = bot.generate("hello", **options).answers[0].text
    first, dropped = bot.stream("hello", **options), bot.stream("hello", **options)
    start, _ = next(first), next(dropped)
    dropped.close()
    assert bot.generate("hello", **options).answers[0].text == expected
    assert start + "".join(first) == expected


def test_a_mistake_in_the_options_is_raised_by_the_call_not_by_the_first_piece(bot):
    with pytest.raises(UsageError, match="Did you mean 'beams'"):
        bot.stream("hello", beam=3)
