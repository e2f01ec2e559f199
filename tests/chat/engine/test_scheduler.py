"""Requests that join, leave and fail while others run."""

import sys
import time
from unittest.mock import Mock

import pytest

from beamchat import Chatbot, ModelError, Result
from beamchat.chat.engine.request import Request
from beamchat.chat.options.declarations import SearchOptions
from beamchat.models.errors import OutOfMemoryError
from beamchat.models.transformer import PREFILL_CHUNK, Transformer
from support.checkpoints import save_tiny_chat_model
from support.models import outcome, random_ids

OPTIONS = {"max_new_tokens": 30, "min_new_tokens": 30, "max_lag": 2}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_tiny_chat_model(tmp_path_factory.mktemp("long"), max_position_embeddings=8192)


@pytest.fixture
def bot(model):
    return Chatbot.load(model)


def add(scheduler, prompt, report_steps=False, **options):
    job = scheduler.prepare(request(prompt, **options), report_steps=report_steps)
    scheduler.enqueue(job)
    return job


def request(prompt, **options):
    return Request(tuple(prompt), SearchOptions.of(OPTIONS | options))


def alone(model, prompt):
    return outcome(Chatbot.load(model).generate(tuple(prompt), **OPTIONS))


def run_out(scheduler, job):
    """Its last event."""
    while not (job.events and isinstance(job.events[-1], Result | Exception)):
        scheduler.step()
    return job.events[-1]


def test_a_request_takes_steps_while_a_long_prompt_is_read(model, bot):
    long, short, scheduler = random_ids(4000), random_ids(20, seed=1), bot._engine.scheduler
    first = add(scheduler, long, report_steps=True)
    scheduler.step()
    [progress] = first.events
    assert (progress.prompt_read, progress.prompt_tokens) == (PREFILL_CHUNK, 4000)
    second = add(scheduler, short, report_steps=True)
    while not second.events:
        scheduler.step()
    assert [each.prompt_read for each in first.events] == [PREFILL_CHUNK * n for n in (1, 2, 3)]
    assert outcome(run_out(scheduler, first)) == alone(model, long)
    assert outcome(run_out(scheduler, second)) == alone(model, short)


@pytest.mark.parametrize("steps", [1, 6])
def test_cancelling_one_leaves_another_that_shares_its_prompt(model, bot, steps):
    head, scheduler = random_ids(700), bot._engine.scheduler
    doomed, kept = (add(scheduler, [*head, own]) for own in (5, 6))
    for _ in range(steps):
        scheduler.step()
    scheduler.cancel(doomed)
    result = run_out(scheduler, kept)
    assert not doomed.events
    assert outcome(result) == alone(model, [*head, 6])
    assert result.usage.reused_tokens == min(steps * PREFILL_CHUNK, 700)


def test_a_users_function_that_raises_ends_only_its_request(model, bot):
    scheduler = bot._engine.scheduler
    bad = add(scheduler, [5, 6], score_fn=lambda total, length: total / (length - 4))
    good = add(scheduler, [5, 7])
    assert isinstance(run_out(scheduler, bad), ZeroDivisionError)
    assert outcome(run_out(scheduler, good)) == alone(model, [5, 7])


def test_a_pass_that_fails_is_blamed_on_the_request_that_fails_alone(model, bot, monkeypatch):
    expected, scheduler, real = alone(model, [5, 7]), bot._engine.scheduler, Transformer.decode_step

    def picky(self, tokens, caches):
        logits = real(self, tokens, caches)
        if any(cache.tokens[0] == 9 and len(cache.tokens) > 8 for cache in caches):
            raise OutOfMemoryError("main")
        return logits

    monkeypatch.setattr(Transformer, "decode_step", picky)
    bad, good = (add(scheduler, prompt, report_steps=True) for prompt in ([9, 7], [5, 7]))
    assert isinstance(run_out(scheduler, bad), ModelError)
    assert outcome(run_out(scheduler, good)) == expected
    *steps, result = good.events
    assert "".join(step.settled for step in steps) == result.text
    with pytest.raises(OutOfMemoryError):  # a batch must not take it for the row's own error
        list(bot._engine.results([request([9, 7])]))


def test_ctrl_c_in_one_call_spares_a_stream_that_shared_its_step(bot):
    def interrupt(total, length):
        if length > 5:
            raise KeyboardInterrupt
        return total

    expected = bot.generate((5, 7), **OPTIONS).answers[0].text
    stream = bot.stream((5, 7), **OPTIONS)
    start = next(stream)
    with pytest.raises(KeyboardInterrupt):
        bot.generate((5, 6), score_fn=interrupt)
    assert start + "".join(stream) == expected


def test_a_stream_has_its_text_though_its_second_run_takes_fewer_steps(bot, tmp_path, monkeypatch):
    """Rows run ahead of a slow check, and the second time it is quick."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "check.py").write_text(
        "import os, time\nwhile not os.path.exists('go'): time.sleep(0.01)"
    )
    scheduler, command = bot._engine.scheduler, f'"{sys.executable}" check.py'
    options = {"check": command, "beams": 1, "tries": 500, "regex": "ab", "min_new_tokens": 0}
    job = add(scheduler, [5, 7], report_steps=True, check_timeout=60, **options)
    for _ in range(100):
        scheduler.step()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Transformer, "decode_step", Mock(side_effect=KeyboardInterrupt))
        scheduler.step()
    (tmp_path / "go").touch()
    while not isinstance(job.events[-1], Result | Exception):
        scheduler.step()
        time.sleep(0.02)
    *steps, result = job.events
    assert "".join(step.settled for step in steps) == result.text == "ab"


def test_a_score_function_may_ask_the_same_bot(bot):
    def asking(total, length):
        return total + 0 * bot.generate((8, 9), max_new_tokens=1).answers[0].score

    short = {"max_new_tokens": 2, "beams": 2}
    plain = bot.generate((5, 6), score_fn=lambda total, _: total, **short)
    assert outcome(bot.generate((5, 6), score_fn=asking, **short)) == outcome(plain)
