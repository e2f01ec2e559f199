"""The Responses API, as the `openai` package's own types and stream reader take it."""

import json
from dataclasses import replace
from unittest import mock

import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import BaseModel, TypeAdapter

from beamchat.chat.results import FunctionCall, Progress, ToolCall
from support.server import CHAT, HI

RESPONSES = "/v1/responses"
EVENT = TypeAdapter(ResponseStreamEvent)
SCHEMA = {"type": "object", "properties": {"n": {"const": 7}}, "required": ["n"]}
ADD = {"name": "add", "description": "Adds.", "parameters": SCHEMA}
CALLS = [
    ToolCall(id=id, function=FunctionCall(name="add", arguments='{"n": 7}')) for id in ("a", "b")
]


class Seven(BaseModel):
    n: bool


@pytest.fixture
def prepared(server, monkeypatch):
    scheduler = server.engine.scheduler
    monkeypatch.setattr(scheduler, "prepare", prepare := mock.Mock(wraps=scheduler.prepare))
    return lambda: prepare.call_args.args[0]


@pytest.mark.parametrize(
    ("body", "chat"),
    [
        ({"input": "hello", "store": True, "background": False, "truncation": "auto"}, {}),
        ({"instructions": "fox"}, {"messages": [{"role": "system", "content": "fox"}, *HI]}),
        ({"max_output_tokens": 3, "beams": 2}, {"max_tokens": 3, "beams": 2}),
        (
            {"include": ["reasoning.encrypted_content"], "reasoning": {"effort": "none"}},
            {"think": False},
        ),
        ({"include": ["message.output_text.logprobs"], "top_logprobs": 2}, {"logprobs": 2}),
        (
            {"text": {"format": {"type": "json_schema", "name": "a", "schema": SCHEMA}}},
            {"json_schema": SCHEMA},
        ),
        (
            {
                "tools": [{"type": "function", **ADD}],
                "input": [
                    {"role": "user", "content": [{"type": "input_text", "text": "hello"}]},
                    {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "hm"}]},
                    {"type": "message", "role": "assistant", "content": "so"},
                    *(
                        {"type": "function_call", "call_id": c.id, **vars(c.function)}
                        for c in CALLS
                    ),
                    *(
                        {"type": "function_call_output", "call_id": id, "output": "8"}
                        for id in "ab"
                    ),
                ],
            },
            {
                "tools": [{"type": "function", "function": ADD}],
                "messages": [
                    *HI,
                    {"role": "assistant", "content": "so", "reasoning_content": "hm"}
                    | {"tool_calls": [call.to_dict() for call in CALLS]},
                    *({"role": "tool", "tool_call_id": id, "content": "8"} for id in "ab"),
                ],
            },
        ),
    ],
    ids=lambda body: ",".join(body),
)
def test_a_response_is_the_chat_that_it_stands_for(server, prepared, body, chat):
    [choice] = server.ask(CHAT, {"messages": HI, **chat})[1]["choices"]
    request = prepared()
    response = Response.model_validate(server.ask(RESPONSES, {"input": HI, **body})[1])
    assert prepared() == request
    assert response.output_text == choice["message"]["content"]
    assert (response.status == "incomplete") == (choice["finish_reason"] == "length")
    logprobs = [each.model_dump() for each in response.output[0].content[0].logprobs]
    assert logprobs == (choice["logprobs"] or {"content": []})["content"]


def test_the_client_parses_a_format(client):
    own = {"max_output_tokens": 40, "extra_body": {"show_schema": False}}
    assert client.responses.parse(model="m", input="hi", text_format=Seven, **own).output_parsed


@pytest.mark.parametrize("reasoning", [(), ("h", "m")])
@pytest.mark.parametrize("text", [(), ("s", "o")])
@pytest.mark.parametrize("calls", [None, CALLS])
def test_a_streams_events_add_up_to_the_whole(server, client, monkeypatch, reasoning, text, calls):
    def scripted(job, run):
        job.events.clear()
        job.events += (Progress("", "", reasoning=piece) for piece in reasoning)
        job.events += (Progress(piece, "") for piece in text)
        said = {"reasoning": "".join(reasoning) or None, "text": "".join(text)}
        result = real(job, run)
        answer = replace(result.answers[0], **said, tool_calls=calls, finish_reason="stop")
        return replace(result, answers=[answer])

    real = server.engine.scheduler._result
    monkeypatch.setattr(server.engine.scheduler, "_result", scripted)
    body = {"model": "m", "input": "hello", "max_output_tokens": 1}
    _, events = server.ask(RESPONSES, body | {"stream": True})
    assert [EVENT.validate_python(e).sequence_number for e in events] == [*range(len(events))]
    assert (events[0]["type"], events[-1]["type"]) == ("response.created", "response.completed")
    output = events[-1]["response"]["output"]
    kinds = ["reasoning"] * bool(reasoning) + ["message"] * bool(text or not calls)
    assert [item["type"] for item in output] == kinds + ["function_call"] * len(calls or ())
    places = [event["output_index"] for event in events[1:-1]]
    assert places == sorted(places)
    for index, item in enumerate(output):
        added, *between, done = (e for e in events if e.get("output_index") == index)
        assert (added["type"], done["item"]) == ("response.output_item.added", item)
        whole = item.get("arguments") or item["content"][0]["text"]
        assert "".join(event.get("delta", "") for event in between) == whole
    with client.responses.stream(**body) as stream:
        assert stream.get_final_response().output_text == "".join(text)
    _, whole = server.ask(RESPONSES, body)
    ids = (each["id"].removeprefix("resp_") for each in (whole, events[-1]["response"]))
    assert json.dumps(whole["output"]).replace(*ids) == json.dumps(output)


def test_a_failure_ends_a_stream_as_an_error(server, client, monkeypatch):
    monkeypatch.setattr(server.engine.model, "decode_step", mock.Mock(side_effect=MemoryError))
    last = EVENT.validate_python(server.ask(RESPONSES, {"input": "a", "stream": True})[1][-1])
    assert (last.type, "memory" in last.message) == ("error", True)
    with pytest.raises(openai.APIError, match="memory"):
        list(client.responses.create(model="m", input="a", stream=True))


@pytest.mark.parametrize(
    "body",
    [
        *({name: "x"} for name in ("previous_response_id", "conversation", "text", "include")),
        *({"background": True}, {"n": 2}, {"max_output_tokens": 0}, {"messages": HI}),
        *({"input": [item]} for item in ({"type": "item_reference"}, {"type": "mcp_call"}, 7)),
        {"input": None},
    ],
    ids=str,
)
def test_what_needs_state_or_is_malformed_is_refused_by_name(server, body):
    status, reply = server.ask(RESPONSES, {"input": "hello", **body})
    assert (status, [reply["error"]["param"]]) == (400, list(body))
