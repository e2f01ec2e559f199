"""Several clients at once. The tests hold the model's steps back, so nothing here is timed."""

import threading

import pytest

from support.server import CHAT, HI, PATIENCE, TEXT, reply_on, until

LONG = {"messages": HI, "max_tokens": 1500, "min_new_tokens": 1500}


class Passes:
    """Stands before `decode_step`: counts each pass's searches, and waits until it is let go."""

    def __init__(self, decode_step):
        self._decode_step, self.sizes, self.open = decode_step, [], threading.Event()

    def __call__(self, tokens, caches):
        self.sizes.append(len(caches))
        self.open.wait()
        return self._decode_step(tokens, caches)


@pytest.fixture
def passes(server, monkeypatch):
    held = Passes(server.engine.model.decode_step)
    monkeypatch.setattr(server.engine.model, "decode_step", held)
    yield held
    held.open.set()
    server.wait_for_requests(0)


def chat(number):
    return [{"role": "user", "content": f"{number} is a quick brown fox"}]


def content(connection):
    return reply_on(connection)[1]["choices"][0]["message"]["content"]


def test_sixteen_clients_share_passes_and_get_their_solo_answers(server, solo, passes):
    clients = [server.send(CHAT, {"messages": chat(n), "beams": 1 + n % 5}) for n in range(16)]
    server.wait_for_requests(16)  # so /health answers in the middle of a pass
    passes.open.set()
    assert [*map(content, clients)] == [solo(chat(n), beams=1 + n % 5).text for n in range(16)]
    assert max(passes.sizes) > 8


def test_a_full_queue_is_a_429_until_a_place_is_free(server, passes):
    clients = [server.send(CHAT, {"messages": HI}) for _ in range(20)]
    server.wait_for_requests(20)
    status, body = server.ask(CHAT, {"messages": HI})
    assert (status, body["error"]["type"]) == (429, "rate_limit_error")
    clients.pop().close()
    server.wait_for_requests(19)
    clients.append(server.send(CHAT, {"messages": HI}))
    passes.open.set()
    assert len({*map(content, clients)}) == 1


@pytest.mark.parametrize("stream", [False, True])
def test_clients_that_leave_are_cancelled_running_or_waiting(server, solo, passes, stream):
    leaving = [server.send(CHAT, LONG | {"stream": stream, "beams": 20}) for _ in range(8)]
    until(lambda: passes.sizes)
    staying = server.send(CHAT, {"messages": HI})
    server.wait_for_requests(9)
    for connection in leaving:
        connection.close()
    server.wait_for_requests(1)
    passes.open.set()
    assert content(staying) == solo(HI).text
    until(lambda: not server.engine.scheduler._jobs)
    assert len(passes.sizes) < 20


def test_requests_that_are_slow_to_read_hold_no_other_up(server, solo, monkeypatch):
    prepare, held, read = server.engine.scheduler.prepare, [], threading.Event()

    def slowly(request, *args, **kwargs):
        if request.prompt != HI:
            held.append(request)
            read.wait(PATIENCE)
        return prepare(request, *args, **kwargs)

    monkeypatch.setattr(server.engine.scheduler, "prepare", slowly)
    slow = [server.send(TEXT, {"prompt": "the", "max_tokens": 1}) for _ in range(19)]
    until(lambda: len(held) == 19)
    assert content(server.send(CHAT, {"messages": HI})) == solo(HI).text
    read.set()
    assert {reply_on(connection)[0] for connection in slow} == {200}


def test_a_request_with_many_prompts_lets_others_in(server, passes):
    many = server.send(TEXT, {"prompt": ["the"] * 128, "max_tokens": 1500, "min_new_tokens": 20})
    until(lambda: passes.sizes)
    one = server.send(CHAT, {"messages": HI})
    passes.open.set()
    assert reply_on(one)[0] == 200
    assert server.ask("/health")[1]["requests"] == 1
    many.close()


@pytest.mark.parametrize("stream", [False, True])
def test_a_bug_ends_one_request_and_logs_no_prompt(
    server, solo, passes, monkeypatch, capsys, stream
):
    def decode_step(tokens, caches):
        if any(len(cache.tokens) > 100 for cache in caches):
            raise RuntimeError(secret)
        return passes(tokens, caches)

    monkeypatch.setattr(server.engine.model, "decode_step", decode_step)
    secret, good = "zebra " * 40, server.send(CHAT, {"messages": HI})
    until(lambda: passes.sizes)
    bad = server.send(TEXT, {"prompt": secret, "stream": stream})
    server.wait_for_requests(2)
    passes.open.set()
    status, body = reply_on(bad)
    error = (body[-1] if stream else body)["error"]
    assert (status, error["type"]) == (200 if stream else 500, "server_error")
    assert content(good) == solo(HI).text
    log = capsys.readouterr().err
    assert ("RuntimeError" in log, "zebra" in log) == (True, False)
