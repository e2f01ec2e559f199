"""Tool calls as clients send and read them. A random model calls only where it must."""

import json

import jsonschema
import pytest

from support.server import CHAT, HI

LAMP = {
    "name": "switch_lamp",
    "description": "Turns it on or off.",
    "parameters": {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]}
    | {"additionalProperties": False},
}
# The shapes that Open WebUI's built-in tools have, which it sends with every turn.
BUILT_IN = {
    "clock": {},
    "find": {"words": {"type": "string"}, "most": {"default": 5, "type": "integer"}},
    "ask": {"forms": {"items": {"additionalProperties": True, "type": "object"}, "type": "array"}},
    "plan": {
        "steps": {
            "items": {
                "properties": {"state": {"default": "a", "enum": ["a", "b"], "type": "string"}},
                "type": "object",
            },
            "type": "array",
        }
    },
}


@pytest.mark.parametrize("stream", [False, True])
def test_a_call_that_is_asked_for_fits_its_schema_in_both_apis(client, stream):
    own = {"model": "m", "parallel_tool_calls": False, "tool_choice": "required"}
    chat = own | {"messages": HI, "max_tokens": 200}
    chat["tools"] = [{"type": "function", "function": LAMP | {"strict": True}}]
    response = own | {
        "input": HI,
        "max_output_tokens": 200,
        "tools": [{"type": "function", **LAMP}],
    }
    if stream:
        with client.chat.completions.stream(**chat) as a, client.responses.stream(**response) as b:
            completion, response = a.get_final_completion(), b.get_final_response()
    else:
        completion = client.chat.completions.create(**chat)
        response = client.responses.create(**response)
    [choice], [item] = completion.choices, response.output
    [call] = choice.message.tool_calls
    assert (choice.finish_reason, response.status) == ("tool_calls", "completed")
    assert (call.function.name, call.function.arguments) == (item.name, item.arguments)
    jsonschema.validate(json.loads(item.arguments), LAMP["parameters"])


def test_a_chat_programs_first_message_and_its_turn_after_a_call_are_answered(server):
    functions = (
        {"name": name, "description": "", "parameters": {"properties": fields, "type": "object"}}
        for name, fields in BUILT_IN.items()
    )
    tools = [{"type": "function", "function": function} for function in functions]
    call = {
        "index": 0,
        "id": "1",
        "type": "function",
        "function": {"name": "clock", "arguments": ""},
    }
    called = [
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": '{"hour": 9}'},
    ]
    for messages in (HI, [*HI, *called]):
        body = {"model": server.models.main.id, "messages": messages, "stream": True}
        status, chunks = server.ask(CHAT, body | {"tools": tools})
        assert (status, chunks[-1]["choices"][0]["finish_reason"]) == (200, "length")
        assert "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks)
