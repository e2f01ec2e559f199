"""`beamchat serve` as a process: its flags, its log and its signals."""

import os
import signal
import socket

from support.command import beamchat
from support.server import CHAT, HI, PATIENCE, serve_command

LONG = {"messages": HI, "max_tokens": 400, "min_new_tokens": 400, "stream": True}


def test_flags_are_defaults_no_prompt_is_logged_and_sigterm_lets_an_answer_finish(tiny_model):
    environment = os.environ | {"BEAMCHAT_API_KEY": "s3cret"}
    with serve_command("-m", tiny_model, "-n", 3, env=environment) as server:
        client, secret = server.client("s3cret"), [{"role": "user", "content": "zebra"}]
        reply = client.chat.completions.create(model="zebra", messages=secret)
        assert reply.usage.completion_tokens == 3
        key = {"Authorization": "Bearer s3cret"}
        assert server.ask(f"{CHAT}?zebra", {"messages": [{"role": "zebra"}]}, **key)[0] == 400
        assert server.ask(CHAT, {"messages": secret})[0] == 401

        stream = server.send(CHAT, LONG, **key).getresponse()
        server.process.send_signal(signal.SIGTERM)
        assert b'"finish_reason":"length"' in stream.read()
        assert server.process.wait(PATIENCE) == 0
        log = server.process.stderr.read()
    assert (log.count(CHAT), "zebra" in log, "s3cret" in log) == (3, False, False)


def test_a_second_ctrl_c_stops_the_answers_too(tiny_model):
    slow = {"prompt": ["the"] * 128, "max_tokens": 2000, "min_new_tokens": 2000, "stream": True}
    with serve_command("-m", tiny_model) as server:
        stream = server.send("/v1/completions", slow).getresponse()
        server.process.send_signal(signal.SIGINT)
        assert "Ctrl-C" in server.process.stderr.readline()
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(PATIENCE) == 130
        assert "Traceback" not in server.process.stderr.read()
        stream.close()


def test_what_can_be_refused_is_before_the_model_loads():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = beamchat("serve", "-m", "./absent", "--port", taken.getsockname()[1])
    assert (done.returncode, "--port" in done.stderr) == (1, True)
    done = beamchat("serve", "-m", "./absent", "--beams", 40)
    assert (done.returncode, "--limit-beams" in done.stderr) == (2, True)
