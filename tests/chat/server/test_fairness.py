"""No request starves another. The worker's clock counts the model's work, so nothing is timed."""

import threading

import pytest

from beamchat import Chatbot
from support.checkpoints import save_tiny_chat_model
from support.models import random_ids
from support.server import CHAT, HI, PATIENCE, TEXT, reply_on, serving, until

SHORT = {"prompt": random_ids(40, seed=1), "max_tokens": 32, "min_new_tokens": 32}
ENDLESS = {"max_tokens": 2000, "min_new_tokens": 2000}
GREEDY = {
    "a long prompt": {"prompt": random_ids(7000), "max_tokens": 2},
    "many long prompts": {"prompt": [random_ids(2000, seed=n) for n in range(2, 14)], **ENDLESS},
    "many prompts": {"prompt": [[5, n] for n in range(128)], **ENDLESS},
    "wide searches": {"prompt": [[5, 6], [5, 7]], "beams": 32, **ENDLESS},
}


class Meter:
    """Costs shaped as a real model's are: the weights, each token, and the keys that it sees."""

    def __init__(self, model):
        self._prefill, self._decode_step = model.prefill, model.decode_step
        self.seconds, self.stop_at, self.go = 0.0, None, threading.Event()
        self.short_until = 0.0

    def prefill(self, tokens, cache):
        self._charge(len(tokens) * (0.002 + len(cache.tokens) * 1e-6))
        return self._prefill(tokens, cache)

    def decode_step(self, tokens, caches):
        rows = sum(map(len, tokens))
        self._charge(rows * 0.002)
        if any(cache.tokens[:40] == SHORT["prompt"] for cache in caches):
            self.short_until = self.seconds
        return self._decode_step(tokens, caches)

    def _charge(self, seconds):
        if self.stop_at is not None and self.seconds >= self.stop_at:
            self.arrival, self.stop_at = self.seconds, None
            self.go.wait(PATIENCE)
        self.seconds += max(0.012, seconds)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_tiny_chat_model(tmp_path_factory.mktemp("long"), max_position_embeddings=8192)


@pytest.fixture
def metered(model, monkeypatch):
    with serving(model, {}, {"prefix_cache_mb": 0, "threads": 1}) as server:
        meter = Meter(server.engine.model)
        monkeypatch.setattr(server.engine.model, "prefill", meter.prefill)
        monkeypatch.setattr(server.engine.model, "decode_step", meter.decode_step)
        monkeypatch.setattr("beamchat.chat.server.worker.perf_counter", lambda: meter.seconds)
        yield server, meter
        meter.go.set()


def beside(server, meter, first, second, after):
    """Sends `second` once `first` has had the model for `after` seconds."""
    meter.stop_at = meter.seconds + after
    connection = server.send(TEXT, first)
    until(lambda: meter.stop_at is None)
    stream = server.send(TEXT, second | {"stream": True})
    response = stream.getresponse()  # which begins once the worker has been told
    meter.go.set()
    return connection, streamed_text(stream, response)


def streamed_text(connection, response):
    connection.getresponse = lambda: response
    return "".join(chunk["choices"][0]["text"] for chunk in reply_on(connection)[1])


@pytest.mark.parametrize(
    ("greedy", "after"),
    [("a long prompt", 0), ("a long prompt", 20), *((name, 1) for name in list(GREEDY)[1:])],
)
def test_a_short_request_gets_about_half_of_the_time(metered, greedy, after):
    server, meter = metered
    alone = server.ask(TEXT, SHORT)[1]["choices"][0]["text"]
    alone_seconds = meter.seconds
    other, text = beside(server, meter, GREEDY[greedy], SHORT, after)
    other.close()
    assert text == alone
    assert 1.3 < (meter.short_until - meter.arrival) / alone_seconds < 3.5


def test_a_long_prompt_is_read_meanwhile_and_gets_its_solo_answer(model, metered):
    server, meter = metered
    long = {"prompt": random_ids(1500), "max_tokens": 4, "logprobs": 0}
    other, text = beside(server, meter, GREEDY["wide searches"], long, 0.5)
    other.close()
    assert text == Chatbot.load(model).generate(tuple(long["prompt"]), max_new_tokens=4).text


def test_one_that_waits_for_a_shared_start_reads_it_for_both(metered):
    server, meter = metered
    head = random_ids(1000)
    first, second = ({"prompt": [*head, own], "max_tokens": 1} for own in (5, 6))
    other, _ = beside(server, meter, first, second, 0)
    assert reply_on(other)[0] == 200
    assert meter.seconds < 3  # the head once costs 2.5


def test_a_baseline_is_scored_in_its_requests_turns_and_dropped_with_it(metered, model):
    server, meter = metered
    options = {"choice": ["one", "two"], "calibrate": True}
    meter.stop_at = 0
    leaving = server.send(CHAT, {"messages": HI, "system": "fox " * 500, **options})
    until(lambda: meter.stop_at is None)
    leaving.close()
    server.wait_for_requests(0)
    meter.go.set()
    until(lambda: not server.engine.scheduler._jobs)
    [choice] = server.ask(CHAT, {"messages": HI, **options})[1]["choices"]
    assert choice["message"]["content"] == Chatbot.load(model).generate(HI, **options).text
