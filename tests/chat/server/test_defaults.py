"""The command's options give way to a request's, and the built-in ones to the limits."""

import dataclasses
import json

import pytest

from beamchat.chat.options.declarations import SearchOptions
from support.server import CHAT, HI, TEXT, serving


def chat(server, **body):
    status, reply = server.ask(CHAT, {"messages": HI, **body})
    assert status == 200, reply
    return reply


def text(reply):
    return reply["choices"][0]["message"]["content"]


def test_a_default_gives_way_to_a_field_that_it_would_clash_with(tiny_model, solo):
    with serving(tiny_model, {"length_penalty": 2, "min_new_tokens": 20}) as server:
        reply = chat(server, temperature=1, seed=1, max_tokens=3, max_completion_tokens=3)
        alone = solo(HI, temperature=1, seed=1, max_new_tokens=3, min_new_tokens=3)
        assert text(reply) == alone.answers[0].text
        assert server.ask(CHAT, {"messages": HI, "temperature": 1, "length_penalty": 2})[0] == 400


def test_a_request_can_switch_a_default_off(tiny_model, solo):
    free = solo(HI).answers[0].text
    for default, off in [
        ({"json_schema": {"const": 7}}, {"response_format": {"type": "text"}}),
        ({"stop": [free[1:3]]}, {"stop": []}),
        ({"logprobs": 1}, {"logprobs": False}),
        ({"logit_bias": {"270": 50}}, {"logit_bias": {}}),
    ]:
        with serving(tiny_model, {"max_new_tokens": 12, **default}) as server:
            without, usual = chat(server, **off), chat(server)
        assert (text(without), without["choices"][0]["logprobs"]) == (free, None)
        assert without["choices"] != usual["choices"]


@pytest.mark.parametrize(
    ("named", "fitted"),
    [({}, {"beams": 4}), ({"groups": 3}, {"beams": 3}), ({"preset": "diverse"}, {"beams": 4})],
    ids=str,
)
def test_what_no_one_named_is_lowered_to_its_limit(tiny_model, solo, named, fitted):
    with serving(tiny_model, named, limit_beams=4, limit_tokens=6) as server:
        answers = solo(HI, **named, **fitted, max_new_tokens=6, top=3).answers
        choices = chat(server, n=3)["choices"]
    assert [each["message"]["content"] for each in choices] == [each.text for each in answers]


@pytest.fixture(scope="module")
def plain(tiny_model):
    """With no options of its own, and a limit above the other commands' 512 tokens."""
    with serving(tiny_model, limit_tokens=1200) as server:
        yield server


@pytest.fixture
def searched(plain, monkeypatch):
    """The options that a request would be searched with, and its notices. It writes nothing."""
    scheduler, seen = plain.engine.scheduler, []

    def enqueue(job):
        seen.append(job.task.options)
        vars(job).update(vars(scheduler.prepare(declined(job.request))))
        type(scheduler).enqueue(scheduler, job)

    def declined(request):
        return dataclasses.replace(request, options=SearchOptions(), declined="-")

    def searched(**body):
        notices = chat(plain, **body)["notices"][:-1]
        return seen[-1], " ".join(notices)

    monkeypatch.setattr(scheduler, "enqueue", enqueue)
    return searched


@pytest.mark.parametrize(
    ("body", "length", "notice"),
    [
        ({}, 1200, ""),
        ({"max_tokens": 700}, 700, ""),
        ({"preset": "classic"}, 200, ""),
        ({"max_tokens": 32000}, 1200, '"max_tokens" is lowered to the server\'s limit, 1,200.'),
        ({"max_completion_tokens": -1}, 1200, '"max_completion_tokens" is lowered'),
        ({"n": 12}, 600, ""),  # whose beams would hold too much at 1,200
        ({"n": 12, "max_tokens": 32000}, 600, "600"),
    ],
    ids=str,
)
def test_an_answer_may_run_to_the_servers_limit(searched, body, length, notice):
    options, said = searched(**body)
    assert (options.max_new_tokens, bool(said)) == (length, bool(notice))
    assert notice in said


def test_a_large_model_sets_no_vast_cache_aside_unasked(plain, searched, monkeypatch):
    monkeypatch.setattr(plain.engine.caches, "token_bytes", 1 << 20)
    bodies = ({}, {"regex": "a"}, {"regex": "a", "max_tokens": 1200})
    assert [searched(**body)[0].max_new_tokens for body in bodies] == [1200, 600, 1200]


def test_a_length_that_no_one_named_gives_way_to_the_budget(tiny_model):
    with serving(tiny_model, {}, {"kv_budget": 4000}) as server:
        assert text(chat(server, regex="a")) == "a"
        assert server.ask(CHAT, {"messages": HI, "regex": "a", "max_tokens": 8192})[0] == 400


def test_an_effort_is_a_share_of_the_tokens_for_a_model_that_reasons(tiny_model, tmp_path):
    (template := tmp_path / "reasons.jinja").write_text(
        "{% for m in messages %}{{ m.content }}{% endfor %}"
        "{% if enable_thinking is not false %}<think>{% endif %}"
    )
    with serving(tiny_model, {"max_new_tokens": 40}, {"chat_template": template}) as server:

        def message(**body):
            return chat(server, **body)["choices"][0]["message"]

        low, high, none = (message(reasoning_effort=each) for each in ("low", "high", "none"))
        assert low == message(think=True, think_budget=8)
        assert low == message(reasoning_effort="high", think_budget=8)
        assert len(high["reasoning_content"]) > len(low["reasoning_content"])
        assert "reasoning_content" not in none


def test_an_effort_gives_way_to_the_context_and_to_the_prompt(tiny_model, tmp_path):
    (template := tmp_path / "reasons.jinja").write_text(
        "{% for m in messages %}{{ m.content }}{% endfor %}<think>"
        "{% if messages[0].content == '/no_think' %}</think>{% endif %}"
    )
    context = json.loads((tiny_model / "config.json").read_text())["max_position_embeddings"]
    with serving(tiny_model, {"beams": 1}, {"chat_template": template}) as server:

        def asking(text, **body):
            return chat(server, messages=[{"role": "user", "content": text}], **body)

        short, longer = (asking("the " * n, max_tokens=1)["usage"]["prompt_tokens"] for n in (1, 2))
        long = "the " * ((context - 100 - short) // (longer - short))
        left = context - asking(long, max_tokens=1)["usage"]["prompt_tokens"]
        exact = asking(long, think=True, think_budget=round(0.2 * left))
        assert asking(long, reasoning_effort="low")["choices"] == exact["choices"]
        [notice] = asking("/no_think", reasoning_effort="low", max_tokens=5)["notices"]
        assert "whatever the effort" in notice


def test_tools_that_a_model_cannot_take_stop_no_message(tiny_model, tmp_path):
    (template := tmp_path / "harmony.jinja").write_text(
        "{% for m in messages %}{{ m.content }}{% endfor %}{# <|channel|>analysis<|message|> #}"
    )
    tools = [{"type": "function", "function": {"name": "now"}}]
    with serving(tiny_model, {"max_new_tokens": 4}, {"chat_template": template}) as server:
        reply = chat(server, tools=tools)
        assert reply["choices"] == chat(server)["choices"]
        assert "can't call tools" in reply["notices"][0]
        assert (
            server.ask(CHAT, {"messages": HI, "tools": tools, "tool_choice": "required"})[0] == 400
        )


def test_hints_that_a_model_cannot_take_stop_no_message(server, solo):
    reply = chat(server, reasoning_effort="medium", verbosity="low")
    assert (text(reply), len(reply["notices"])) == (solo(HI).text, 2)
    assert chat(server, reasoning_effort="medium", stream=True)[-1]["notices"]


def test_a_model_that_cannot_chat_is_served_for_completions(tiny_model, monkeypatch):
    monkeypatch.setattr("beamchat.chat.prompt.sources.CHATML_MARKERS", ["<absent>"])
    monkeypatch.setattr("beamchat.chat.prompt.sources._jinja_source", lambda *_: None)
    with serving(tiny_model, {"max_new_tokens": 2}) as server:
        assert server.ask(CHAT, {"messages": HI})[0] != 200
        assert server.ask(TEXT, {"prompt": "the"})[0] == 200
