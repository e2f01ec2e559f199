"""Request bodies, as the `openai` package's own types describe them."""

import pytest
from openai.types.chat import ChatCompletion
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
from pydantic import TypeAdapter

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
    messages, options = read_body(body, notices.append)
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
