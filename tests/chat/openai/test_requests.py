"""Request bodies, as the `openai` package's own types describe them."""

import pytest
from openai.types.chat import ChatCompletion
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
from pydantic import TypeAdapter

from beamchat import InputError
from beamchat.chat.openai.replies import chat_completion
from beamchat.chat.openai.requests import read_body
from beamchat.chat.options.declarations import SearchOptions
from beamchat.chat.results import Answer, Result, Timing, Usage

REQUEST = TypeAdapter(CompletionCreateParamsNonStreaming)
HI = {"role": "user", "content": "Hi"}
JSON = {"response_format": {"type": "json_object"}}
OBJECT = {"json_schema": {"type": "object"}}


def read(**body):
    """What we make of a body that the API would take."""
    body, notices = {"messages": [HI], **body}, []
    list(REQUEST.validate_python(body | {"model": "gpt"})["messages"])  # checked as they are read
    messages, options, _ = read_body(body, notices.append)
    return messages, SearchOptions.of(options), notices


@pytest.mark.parametrize(
    ("body", "options"),
    [
        ({"seed": -1}, {"seed": 2**64 - 1}),
        ({"seed": -(2**63)}, {"seed": 2**63}),
        ({"stop": [], "tools": [], "logit_bias": {}, "max_tokens": None}, {}),
        ({"stop": "", "stream": False, "user": "u", "metadata": {"a": "b"}}, {}),
        ({"reasoning_effort": "none"}, {"think": False}),
        ({"chat_template_kwargs": {"enable_thinking": True}}, {"think": True}),
        ({"response_format": {"type": "json_schema", "json_schema": {"name": "any"}}}, OBJECT),
    ],
)
def test_what_the_api_takes_is_taken(body, options):
    assert read(**body) == ([HI], SearchOptions.of(options), [])


def test_a_stop_string_gives_way_to_json():
    _, options, [notice] = read(**JSON, stop=["}"])
    assert options == SearchOptions.of(OBJECT)
    assert '"stop"' in notice


@pytest.mark.parametrize(
    "refusal",
    [{"content": [{"type": "refusal", "refusal": "No."}]}, {"content": None, "refusal": "No."}],
)
def test_a_refusal_is_what_the_assistant_said(refusal):
    messages, _, _ = read(messages=[HI, {"role": "assistant", **refusal}, HI])
    assert messages[1] == {"role": "assistant", "content": "No."}


@pytest.mark.parametrize("system", ["Be brief.", [{"type": "text", "text": "Be brief."}]])
def test_a_system_prompt_beside_the_messages_comes_first(system):
    assert read(system=system)[0] == [{"role": "system", "content": "Be brief."}, HI]
    both, _, _ = read(system=system, messages=[{"role": "system", "content": "Be kind."}, HI])
    assert both == [{"role": "system", "content": "Be brief.\n\nBe kind."}, HI]


@pytest.mark.parametrize("reasoning", [None, "Hm."])
def test_a_completion_has_the_reasoning_if_there_is_some(reasoning):
    answer = Answer(
        text="4", token_ids=[1], logprob=0, score=0, finish_reason="stop", reasoning=reasoning
    )
    usage = Usage(prompt_tokens=1, reused_tokens=0, completion_tokens=1)
    timing = Timing(load_s=0, prefill_s=0, decode_s=0, steps=1)
    result = Result(model="m", backend="b", answers=[answer], usage=usage, timing=timing)
    [choice] = ChatCompletion.model_validate(chat_completion("1", "m", result), strict=True).choices
    assert choice.message.content == "4"
    assert choice.message.model_extra == ({"reasoning_content": "Hm."} if reasoning else {})


SCHEMA = {"type": "object", "properties": {"name": {"const": 7}}, "required": ["name"]}
UNREQUIRED = {"type": "object", "properties": SCHEMA["properties"]}


def schema_in(response_format):
    body = {"messages": [HI], "response_format": response_format}
    return read_body(body, pytest.fail)[1].get("json_schema")


@pytest.mark.parametrize("kind", ["json_object", "json_schema"])
@pytest.mark.parametrize(
    "fields",
    [
        {"schema": SCHEMA},
        {"name": "a", "strict": True, "schema": SCHEMA, "json_schema": None},
        {"json_schema": SCHEMA},
        {"json_schema": {"name": "a", "strict": True, **SCHEMA}},
        {"json_schema": {"name": "a"}, "schema": SCHEMA},
        {"json_schema": {"schema": SCHEMA}, "schema": SCHEMA},
        {"json_schema": {"schema": SCHEMA, "type": "object", "description": "d", "id": 1}},
        {"json_schema": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}},
        {"json_schema": {"schema": UNREQUIRED, "required": ["name"]}},
        {"json_schema": {"schema": {"name": "a", "schema": UNREQUIRED}, "required": ["name"]}},
    ],
    ids=str,
)
def test_a_schema_holds_wherever_it_is_put(kind, fields):
    assert schema_in({"type": kind, **fields}) == SCHEMA


@pytest.mark.parametrize(
    ("response_format", "schema"),
    [
        ({"type": "text", "json_schema": {"name": "", "schema": None, "strict": False}}, None),
        ({"type": "json_object", "schema": {}, "strict": True, "id": "a"}, {"type": "object"}),
        ({"type": "json_object", "properties": SCHEMA["properties"]}, UNREQUIRED),
        ({"type": "json_schema", "json_schema": {"name": "a", "schema": {}}}, {}),
        ({"type": "json_schema", "json_schema": {"const": None}}, {"const": None}),
    ],
)
def test_a_format_with_little_in_it_asks_for_no_more_than_that(response_format, schema):
    assert schema_in(response_format) == schema


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"type": "text", "schema": SCHEMA}, "not text"),
        ({"type": "text", "grammar": "root ::= 'a'"}, '"grammar"'),
        ({"schema": '{"const": 7}'}, 'an object as its "schema"'),
        ({"schema": False}, 'an object as its "schema"'),
        ({"value": SCHEMA}, '"value"'),
        ({"regex": "a"}, '"regex"'),
        ({"json_schema": {"name": "a", "parameters": SCHEMA}}, '"parameters"'),
        ({"schema": SCHEMA, "json_schema": UNREQUIRED}, "two schemas"),
        ({"schema": SCHEMA, "required": []}, 'one "required"'),
        ({"type": "json_schema", "json_schema": {}}, "json_schema.schema"),
    ],
)
def test_what_a_format_asks_for_and_cannot_have_is_refused(fields, cause):
    with pytest.raises(InputError, match=cause):
        schema_in({"type": "json_object", **fields})


def test_a_format_that_our_own_field_overrides_gets_a_notice():
    _, options, [notice] = read(**JSON, json_schema=SCHEMA)
    assert options.json_schema == SCHEMA and '"response_format"' in notice
