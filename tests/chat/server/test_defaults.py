"""The command's options give way to a request's, and the built-in ones to the limits."""

import pytest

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


def test_a_model_that_cannot_chat_is_served_for_completions(tiny_model, monkeypatch):
    monkeypatch.setattr("beamchat.chat.prompt.sources.CHATML_MARKERS", ["<absent>"])
    monkeypatch.setattr("beamchat.chat.prompt.sources._jinja_source", lambda *_: None)
    with serving(tiny_model, {"max_new_tokens": 2}) as server:
        assert server.ask(CHAT, {"messages": HI})[0] != 200
        assert server.ask(TEXT, {"prompt": "the"})[0] == 200
