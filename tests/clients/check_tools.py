"""Clients that send tools, with only their base URL, key and model set. Run `make clients`."""

import asyncio
import json
from importlib.metadata import version

import agents
import instructor
import jsonschema
import openai
import pydantic_ai
import pytest
from clients.open_webui_request import default_request
from langchain_openai import ChatOpenAI
from pydantic import BaseModel

from support.server import serve_command

PLAIN = "360m"  # its template has no tools
TRAINED = "ibm-granite/granite-4.0-350m"
ABOUT = "Ada is 36 years old. Give her name and her age."
WEATHER = "What is the weather in Oslo?"

either_model = pytest.mark.parametrize("model", [PLAIN, TRAINED])
either_way = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


class Person(BaseModel):
    name: str
    age: int


ADA = Person(name="Ada", age=36)


@pytest.fixture(scope="module")
def server():
    with serve_command("-m", PLAIN, "--also", TRAINED) as address:
        yield address


@pytest.fixture(autouse=True)
def pointed_at_it(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "none")


@pytest.fixture
def get_weather():
    def get_weather(city: str) -> str:
        """Get the current weather in a city."""
        get_weather.cities.append(city)
        return "It is 17 degrees and foggy."

    get_weather.cities = []
    return get_weather


@either_way
@either_model
@pytest.mark.parametrize("api", ["openai-chat", "openai-responses"])
def test_pydantic_ai(api, model, stream):
    agent = pydantic_ai.Agent(f"{api}:{model}", output_type=Person)

    async def streamed():
        async with agent.run_stream(ABOUT) as run:
            return await run.get_output()

    assert (asyncio.run(streamed()) if stream else asyncio.run(agent.run(ABOUT)).output) == ADA


@either_way
@either_model
def test_instructor(model, stream):
    client = instructor.from_openai(openai.OpenAI())
    request = {"model": model, "messages": [{"role": "user", "content": ABOUT}]}
    if stream:
        *_, person = client.create_partial(response_model=Person, **request)
    else:
        person = client.create(response_model=Person, **request)
    assert person.model_dump() == ADA.model_dump()


@either_way
def test_llm(server, llm_on, stream):
    llm = llm_on(server, TRAINED, "none")
    answer = llm(
        "-T", "llm_version", *([] if stream else ["--no-stream"]), "Which llm version is installed?"
    )
    assert version("llm") in answer


@either_way
@pytest.mark.parametrize("responses", [False, True], ids=["chat", "responses"])
def test_langchain(get_weather, responses, stream):
    chat = ChatOpenAI(model=TRAINED, use_responses_api=responses).bind_tools([get_weather])

    def ask(*messages):
        first, *rest = chat.stream(messages) if stream else [chat.invoke(messages)]
        return sum(rest, first)

    [call] = (asked := ask(WEATHER)).tool_calls
    assert (call["name"], call["args"]) == ("get_weather", {"city": "Oslo"})
    result = {"role": "tool", "tool_call_id": call["id"], "content": get_weather(**call["args"])}
    assert "17" in ask(WEATHER, asked, result).text


@either_way
def test_agents_sdk(get_weather, stream):
    agent = agents.Agent(name="Forecaster", tools=[agents.function_tool(get_weather)])

    async def run():
        provider = agents.OpenAIProvider(openai_client=openai.AsyncOpenAI())
        config = agents.RunConfig(model=TRAINED, model_provider=provider)
        if not stream:
            return await agents.Runner.run(agent, WEATHER, run_config=config)
        result = agents.Runner.run_streamed(agent, WEATHER, run_config=config)
        events = [each.data async for each in result.stream_events() if hasattr(each, "data")]
        pieces = (each.delta for each in events if each.type == "response.output_text.delta")
        assert "".join(pieces).endswith(result.final_output)
        return result

    assert "17" in asyncio.run(run()).final_output
    assert get_weather.cities == ["Oslo"]


@either_model
def test_open_webui(model):
    request = default_request(model, "What is the capital of France?")
    schemas = {
        tool["function"]["name"]: tool["function"]["parameters"] for tool in request["tools"]
    }
    chunks = list(openai.OpenAI().chat.completions.create(**request))
    deltas = [chunk.choices[0].delta for chunk in chunks]
    text = "".join(delta.content or "" for delta in deltas)
    calls = [call.function for delta in deltas for call in delta.tool_calls or ()]
    print(f"With {len(schemas)} tools: {text!r}", *calls)
    assert chunks[-1].choices[0].finish_reason == ("tool_calls" if calls else "stop")
    # Granite's template tells it to decline what no tool can do, and under llama.cpp it does too.
    assert calls or ("Paris" in text if model == PLAIN else text)
    for call in calls:
        jsonschema.validate(json.loads(call.arguments), schemas[call.name])
