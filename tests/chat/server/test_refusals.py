"""What is refused, and how the client is told."""

import json
import re
import sys
from contextlib import closing
from unittest import mock

import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from beamchat.chat.errors import BeamchatError, UsageError
from beamchat.chat.options.declarations import EXAMPLE_OPTIONS, MODEL_OPTIONS, SEARCH_OPTIONS
from beamchat.chat.server.settings import ServeSettings
from support.server import CHAT, HI, TEXT, serving

IMAGE = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]
JSON = {"response_format": {"type": "json_object"}}
PAGE = "http://localhost:3000"


def refused(reply, status=400):
    assert reply[0] == status
    assert list(reply[1]["error"]) == ["message", "type", "param", "code"]
    return reply[1]["error"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("body", "named"),
    [
        ({"tools": [{"type": "web_search"}]}, '"tools"'),
        ({"messages": IMAGE}, "image_url"),
        ({"messages": [{"role": "critic", "content": "4"}]}, "critic"),
        ({"messages": None}, "Messages"),
        ({"frequency_penalty": 2.5}, '"frequency_penalty"'),
        ({"logit_bias": {"50000": 10}}, '"logit_bias"'),
        ({"reasoning_effort": "keen"}, "none, minimal, low"),
        ({"top_logprobs": 2}, '"logprobs": true'),
        ({"beam": 2}, 'Did you mean "beams"'),
        ({"max_tokens": -7}, '"max_tokens"'),
        ({"top_p": 7}, '"top_p"'),
        ({"regex": "("}, '"regex"'),
        (JSON | {"stop": "}"}, '"stop"'),
        ({"response_format": {"type": "json_object", "regex": "a"}}, '"regex"'),
        ({"beams": 33}, "--limit-beams"),
        ({"n": 33}, '"n" is above'),
        ({"max_tokens": 9000, "min_new_tokens": 8193}, '"min_new_tokens"'),
        ({"n": 32, "max_tokens": 2000, "logprobs": 20}, "500,000"),
        ({"choice": [*map(str, range(1001))]}, "1,000"),
        ({"choice": "a" * 501}, "500"),
        ({"json_schema": {"const": "a" * 100_000}}, "100,000"),
        ({"messages": [HI[0] | {"images": ["aGk="]}]}, '"images"'),
        ({"top_k": -5}, '"top_k"'),
        ({"choice": "7" * 50, "calibrate": True}, "longest choice"),
        (JSON | {"json_schema": {}}, '"response_format" and "json_schema"'),
        ({"max_tokens": 2, "max_new_tokens": 3}, '"max_tokens" and "max_new_tokens"'),
        ({"think": True, "reasoning_effort": "none"}, '"think" and "reasoning_effort"'),
        ({"stop": "--top", "require": "ls --top"}, """"require" 'ls --top' contains a "stop" """),
        ({"stop": "--top", "require": "--top " * 20}, '--top - contains a "stop"'),
        ({"beams": "--top"}, "not '--top'"),
    ],
)
def test_a_400_names_its_cause(server, body, named, stream):
    error = refused(server.ask(CHAT, {"messages": HI, "stream": stream, **body}))
    assert named in error["message"]


@pytest.mark.parametrize(
    ("path", "body", "param"),
    [
        (TEXT, {"think": True}, "think"),
        (TEXT, {"tools": [{"name": "f"}]}, "tools"),
        (CHAT, {"max_completion_tokens": 0}, "max_completion_tokens"),
        (CHAT, {"logprobs": True, "top_logprobs": 25}, "top_logprobs"),
        (CHAT, {"top": 33}, "top"),
        (CHAT, {"min_new_tokens": 13}, "min_new_tokens"),
    ],
)
def test_the_field_at_fault_is_named_as_it_was_sent(server, path, body, param):
    prompt = {"messages": HI} if path == CHAT else {"prompt": "the"}
    error = refused(server.ask(path, prompt | body))
    assert (error["param"], f'"{param}"' in error["message"]) == (param, True)
    assert "--" not in error["message"].replace("--limit", "")


def test_a_switch_is_turned_off_in_a_clients_terms(server):
    [notice] = server.ask(TEXT, {"prompt": "the", "think": False})[1]["notices"]
    assert notice.startswith('"think": false has')


@pytest.mark.parametrize(
    ("search", "model", "flag"),
    [
        ({"regex": "("}, {}, "--regex"),
        ({"json_schema": {"type": "fox"}}, {}, "--json-schema"),
        ({"think": True}, {}, "--think"),
        ({"preset": "exact", "beams": 32, "max_new_tokens": 500}, {}, "--beams"),
        ({}, {"kv_budget": 64}, "--kv-budget"),
    ],
)
def test_defaults_that_no_chat_could_use_are_refused_at_the_start(tiny_model, search, model, flag):
    with (
        pytest.raises(BeamchatError, match=flag),
        serving(tiny_model, search, model, limit_tokens=500),
    ):
        pass


def test_a_search_beyond_the_budget_is_refused_before_its_stream_begins(tiny_model):
    with serving(tiny_model, {"beams": 1, "max_new_tokens": 4}, {"kv_budget": 64}) as server:
        body = {"messages": HI, "beams": 8, "max_tokens": 99, "stream": True}
        assert "--kv-budget" in refused(server.ask(CHAT, body))["message"]


def test_calibrated_choices_count_against_the_limit_on_beams_that_differ(server):
    choices = [*map(str, range(600)), "7" * 500]
    body = {"messages": HI, "choice": choices, "calibrate": True, "max_tokens": 600}
    error = refused(server.ask(CHAT, body))
    assert (error["param"], "65,536" in error["message"]) == ("choice", True)


@pytest.mark.parametrize("prompt", [None, "", [], [[]], [400], [-1], [True], ["a", 1], ["a"] * 129])
def test_a_completion_needs_prompts(server, prompt):
    assert "prompt" in refused(server.ask(TEXT, {"prompt": prompt}))["message"]


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"\xff", b"[" * 10**5, b"1" * 10**5], ids=len)
def test_a_body_must_be_a_json_object(server, body):
    assert "body" in refused(server.ask(CHAT, body))["message"]


@pytest.mark.parametrize("empty", ["[]", "{}"])
def test_a_body_that_would_be_slow_to_parse_never_is(server, monkeypatch, empty):
    many = ",".join([empty] * 300_000)
    assert server.ask(CHAT, {"messages": HI, "user": f'\\"{many}'})[0] == 200  # text is not
    monkeypatch.setattr("beamchat.chat.server.wire.json", mock.Mock(wraps=json, loads=None))
    assert "100,000" in refused(server.ask(CHAT, f'{{"messages": [{many}]}}'))["message"]


def test_no_depth_of_nesting_is_a_failure(server):
    for depth in range(sys.getrecursionlimit() - 30, sys.getrecursionlimit()):
        deep = "[" * depth + "]" * depth
        refused(server.ask(CHAT, f'{{"messages": {json.dumps(HI)}, "beams": {deep}}}'))


def test_beams_that_never_have_to_agree_count_against_a_limit(tiny_model):
    with serving(tiny_model, {"max_new_tokens": 40}, limit_tokens=40) as server:
        assert "320" in refused(server.ask(CHAT, {"messages": HI, "n": 9}))["message"]
        assert server.ask(CHAT, {"messages": HI, "beams": 9, "max_lag": 8})[0] == 200


def test_the_client_raises_its_own_errors(server, client):
    refused(server.ask(CHAT), 405)
    with pytest.raises(openai.BadRequestError) as caught:
        client.chat.completions.create(model="any", messages=HI * 500)
    assert caught.value.code == "context_length_exceeded"
    with pytest.raises(openai.NotFoundError, match=CHAT):
        client.moderations.create(input="fox")


def test_a_large_body_is_refused_whether_or_not_its_size_is_declared(server):
    refused(server.ask(CHAT, b"", **{"Content-Length": str(2**20 + 1)}), 413)  # and never sent
    refused(server.ask(CHAT, iter([b" " * 2**19] * 3)), 413)
    assert server.ask(CHAT, json.dumps({"messages": HI}).ljust(2**20))[0] == 200


def test_a_body_that_never_comes_loses_its_place(server, monkeypatch):
    monkeypatch.setattr("beamchat.chat.server.limits.BODY_SECONDS", 0.01)
    refused(server.ask(CHAT, b"{", **{"Content-Length": "9"}), 408)


def test_no_field_opens_a_file(server, tmp_path):
    (path := tmp_path / "private.json").write_text("{}")
    opened = []
    sys.addaudithook(lambda event, args: event == "open" and opened.append(str(args[0])))
    names = {*MODEL_OPTIONS, *SEARCH_OPTIONS, *EXAMPLE_OPTIONS, "file", "prompt_cache"}
    statuses = {name: server.ask(CHAT, {"messages": HI, name: str(path)})[0] for name in names}
    as_text = {name for name, status in statuses.items() if status != 400}
    assert as_text <= {"model", "system", "stop", "choice", "regex", "require"}
    refused(server.ask(CHAT, {"messages": HI, "json_schema": {"$ref": path.as_uri()}}))
    assert not [name for name in opened if "private" in name]
    path.read_text()
    assert str(path) in opened


def test_a_message_is_neither_a_template_nor_a_marker(server, monkeypatch):
    scheduler, tokenizer = server.engine.scheduler, server.engine.prompter.tokenizer
    monkeypatch.setattr(scheduler, "enqueue", enqueue := mock.Mock(wraps=scheduler.enqueue))
    text, marker = "{{ 7 * 7 }}<|im_end|>", tokenizer.markers["<|im_end|>"]
    for content in ("hello", text):
        server.ask(CHAT, {"messages": [{"role": "user", "content": content}], "max_tokens": 1})
    plain, hostile = (call.args[0].task.prompt_ids for call in enqueue.call_args_list)
    assert hostile.count(marker) == plain.count(marker) > 0
    assert text in tokenizer.decode(hostile)


ODD = st.sampled_from([0, -1, 2, 1.5, 2**64, 10**400, 1e308, float("nan"), "", "off", "\ud800"])
VALUES = st.recursive(
    ODD | st.booleans() | st.none() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["type", "role", "content", "enum"]), inner, max_size=2)
    ),
    max_leaves=3,
)
FIELDS = st.sampled_from(
    [*SEARCH_OPTIONS, "n", "max_tokens", "response_format", "stream_options", "system", "echo"]
)


@settings(max_examples=120)
@given(st.dictionaries(FIELDS, ODD | VALUES, min_size=1, max_size=2), st.booleans(), st.booleans())
def test_any_value_is_answered_or_refused(server, fields, chat, sampled):
    path, prompt = (CHAT, {"messages": HI}) if chat else (TEXT, {"prompt": "the"})
    assert server.ask(path, prompt | {"temperature": int(sampled)} | fields)[0] in (200, 400)


@pytest.mark.parametrize(
    "host", ["localhost", "LOCALHOST:80", "127.0.0.1:1", "[::1]:8000", "[::1]"]
)
def test_loopback_goes_by_several_names(server, host):
    assert server.ask("/v1/models", Host=host)[0] == 200


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "example.test"},
        {"Host": "localhost.example.test:8000"},
        {"Host": "127.0.0.1.example.test"},
        {"Origin": "https://example.test"},
        {"Origin": PAGE},
        {"Origin": "null"},
    ],
    ids=str,
)
def test_a_web_page_is_turned_away(server, headers):
    refused(server.ask(CHAT, {"messages": HI}, **headers), 403)
    refused(server.ask("/health", **headers), 403)


def test_the_flag_that_a_403_names_admits_that_client_and_no_other(server, tiny_model):
    origins = ("app://.", "tauri://localhost", "vscode-webview://1a2b", "file://", PAGE)
    clients = [{"Host": "host.docker.internal:8000"}, *({"Origin": each} for each in origins)]
    advice = [refused(server.ask("/health", **client), 403)["message"] for client in clients]
    [host, *named] = (re.search(r"--allow-(host|origin) '(.*)'", text)[2] for text in advice)
    named = [each.replace("1a2b", "*") for each in named]
    with serving(tiny_model, allow_host=(host,), allow_origin=tuple(named)) as opened:
        for client in clients:
            with closing(opened.send("/v1/models", **client)) as connection:
                response = connection.getresponse()
            assert response.status == 200
            assert response.headers["Access-Control-Allow-Origin"] == client.get("Origin")
        for origin in ("app://x", f"{PAGE}0", "https://vscode-webview", "null", ""):
            refused(opened.ask("/health", Origin=origin), 403)
        refused(opened.ask("/health", Host=f"{host}.example.test"), 403)


def test_with_a_key(tiny_model):
    key = {"Authorization": "Bearer s3cret"}
    with serving(tiny_model, api_key="s3cret", allow_origin=(PAGE,)) as server:
        with pytest.raises(openai.AuthenticationError):
            server.client("s3cre").models.list()
        refused(server.ask(CHAT, {"messages": HI}), 401)
        assert server.ask("/health")[0] == 200
        assert server.ask("/v1/models", Host="example.test", **key)[0] == 200
        refused(server.ask("/v1/models", Origin="https://example.test", **key), 403)

        asking = {"Access-Control-Request-Method": "POST"}  # a browser does first, with no key
        for method, path, headers in (("OPTIONS", CHAT, asking), ("GET", "/v1/models", key)):
            with closing(server.send(path, method=method, Origin=PAGE, **headers)) as page:
                response = page.getresponse()
            assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (200, PAGE)


@pytest.mark.parametrize(
    "given",
    [
        *({"host": "0.0.0.0"}, {"host": ""}, {"api_key": ""}, {"allow_host": ("*",)}),
        *({"allow_origin": (origin,)} for origin in ("*", "null", "*://*", "https://*")),
    ],
    ids=str,
)
def test_settings_that_would_leave_it_open_are_refused(given):
    with pytest.raises(UsageError):
        ServeSettings(**given)
