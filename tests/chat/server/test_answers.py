"""What the `openai` client gets, beside the Python API's answers and transformers' numbers."""

import json
from typing import Literal

import numpy as np
import openai
import pytest
from openai.types import Completion
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from pydantic import BaseModel

from support.models import load_oracle, log_softmax, oracle_logits, random_ids
from support.server import CHAT, HI, TEXT, serving

SHIFTED = {"frequency_penalty": 1.5, "presence_penalty": -0.5, "logit_bias": {"270": 3}}
SAMPLED = {"temperature": 0.9, "seed": 7}


def texts(completion):
    return [choice["message"]["content"] for choice in completion["choices"]]


def joined(chunks, field="content"):
    """Each choice's text."""
    pieces = {}
    for choice in (choice for chunk in chunks for choice in chunk["choices"]):
        piece = choice["delta"].get(field, "") if "delta" in choice else choice["text"]
        pieces.setdefault(choice["index"], []).append(piece)
    return ["".join(pieces[index]) for index in sorted(pieces)]


@pytest.mark.parametrize(
    ("body", "options"),
    [
        ({}, {}),
        ({"max_tokens": 3}, {"max_new_tokens": 3}),
        ({"max_completion_tokens": 60}, {"max_new_tokens": 60}),
        ({"n": 7}, {"top": 7, "beams": 7}),
        ({"beams": 2, "preset": "exact"}, {"beams": 2, "preset": "exact"}),
        ({"stop": ["e", "o"]}, {"stop": ["e", "o"]}),
        (SAMPLED | {"top_p": 0.5, "n": 2}, SAMPLED | {"top_p": 0.5, "top": 2}),
        (SAMPLED | {"top_k": 3, "min_p": 0.1}, SAMPLED | {"top_k": 3, "min_p": 0.1}),
        ({"temperature": 0, "top_p": 0.5, "top_k": 40, "min_p": 0.05}, {}),
        ({"choice": ["a", "the"], "calibrate": True}, {"choice": ["a", "the"], "calibrate": True}),
        ({"stop": None, "tools": None, "n": None, "stream_options": None, "seed": None}, {}),
        ({"frequency_penalty": 0.0, "presence_penalty": 0, "logit_bias": {}, "tools": []}, {}),
        (SHIFTED, SHIFTED),
        ({"prompt_cache_options": {"mode": "implicit"}, "keep_alive": "5m"}, {}),
        ({"user": "u", "model": "gpt-4o", "store": True, "logprobs": False, "metadata": {}}, {}),
    ],
    ids=str,
)
def test_a_chat_gets_the_python_apis_answers_whole_or_streamed(server, solo, body, options):
    expected = solo(HI, **options).answers
    _, whole = server.ask(CHAT, {"messages": HI, **body})
    choices = ChatCompletion.model_validate(whole, strict=True).choices
    assert [(choice.message.content, choice.finish_reason) for choice in choices] == [
        (answer.text, answer.finish_reason) for answer in expected
    ]
    _, chunks = server.ask(CHAT, {"messages": HI, "stream": True, **body})
    assert joined(chunks) == texts(whole)
    ends = [ChatCompletionChunk.model_validate(c, strict=True).choices[0] for c in chunks]
    assert [c.finish_reason for c in ends if c.finish_reason] == [c.finish_reason for c in choices]


def test_developer_messages_and_parts_are_plain_messages(client, solo):
    parts = [{"type": "text", "text": "one"}, {"type": "text", "text": "two"}]
    sent = [{"role": "developer", "content": "fox"}, {"role": "user", "content": parts}]
    plain = [{"role": "system", "content": "fox"}, {"role": "user", "content": "one\ntwo"}]
    reply = client.chat.completions.create(model="any", messages=sent)
    assert reply.choices[0].message.content == solo(plain).text
    assert [model.id for model in client.models.list()] == [reply.model]


def test_a_last_message_of_the_assistants_is_continued_only_if_asked(server):
    chat = {"messages": [*HI, {"role": "assistant", "content": "the"}]}
    _, new_turn = server.ask(CHAT, chat)
    _, continued = server.ask(CHAT, chat | {"continue_answer": True})
    assert '"continue_answer"' in new_turn["notices"][0]
    assert continued["usage"]["prompt_tokens"] < new_turn["usage"]["prompt_tokens"]


def test_a_sample_with_no_seed_is_drawn_anew(server):
    first, second = (server.ask(CHAT, {"messages": HI, "temperature": 5})[1] for _ in range(2))
    assert texts(first) != texts(second)


def test_a_stream_ends_with_its_usage_and_counts_cached_tokens(client):
    request = {"model": "any", "messages": [{"role": "user", "content": "quick fox " * 40}]}
    cold = client.chat.completions.create(**request).usage
    *pieces, last = client.chat.completions.create(
        **request, stream=True, stream_options={"include_usage": True}
    )
    assert {chunk.usage for chunk in pieces} == {None}
    assert (last.choices, last.usage.total_tokens) == ([], cold.total_tokens)
    assert cold.prompt_tokens_details.cached_tokens < 10
    assert last.usage.prompt_tokens_details.cached_tokens == cold.prompt_tokens - 1


class Pet(BaseModel):
    kind: Literal["cat", "dog"]
    tame: bool


class Home(BaseModel):
    pet: Pet  # in $defs
    other: Pet | None


def test_parse_gives_a_pydantic_model(client):
    request = {"model": "any", "messages": HI, "response_format": Home, "max_tokens": 200}
    parsed = client.chat.completions.parse(**request).choices[0].message.parsed
    assert isinstance(parsed, Home)
    with client.chat.completions.stream(**request) as stream:
        assert stream.get_final_completion().choices[0].message.parsed == parsed
    with pytest.raises(openai.LengthFinishReasonError):
        client.chat.completions.parse(**request | {"max_tokens": 2})


def test_reasoning_stands_apart(tiny_model, tmp_path):
    (tmp_path / "template").write_text("{{ messages[0].content }}<think>\n")
    defaults = {"think": True, "think_budget": 6}
    with serving(tiny_model, defaults, {"chat_template": str(tmp_path / "template")}) as server:
        body = {"messages": HI, "regex": "[a-z]{5}"}
        message = server.ask(CHAT, body)[1]["choices"][0]["message"]
        _, chunks = server.ask(CHAT, body | {"stream": True})
        assert server.ask(TEXT, {"prompt": "the", "max_tokens": 1})[0] == 200
    assert (len(message["content"]), bool(message["reasoning_content"])) == (5, True)
    for field in ("content", "reasoning_content"):
        assert joined(chunks, field) == [message[field]]


def test_a_chats_logprobs_are_those_of_transformers(server, client, solo, tiny_model):
    prompt, ids = server.engine.prompter.chat(HI), solo(HI).answers[0].token_ids
    rows = log_softmax(oracle_logits(load_oracle(tiny_model), prompt + ids))[len(prompt) - 1 : -1]
    request = {"model": "any", "messages": HI, "logprobs": True, "top_logprobs": 3}
    [choice] = client.chat.completions.create(**request).choices
    spelled = server.engine.prompter.tokenizer.token_bytes  # a control token is no part of it
    written = [(id, row) for id, row in zip(ids, rows, strict=True) if spelled[id]]
    for token, (id, row) in zip(choice.logprobs.content, written, strict=True):
        assert bytes(token.bytes) == spelled[id]
        got = [token.logprob, *(other.logprob for other in token.top_logprobs)]
        assert got == pytest.approx([row[id], *np.sort(row)[:-4:-1]], abs=1e-3)
    with client.chat.completions.stream(**request) as stream:
        assert stream.get_final_completion().choices[0].logprobs == choice.logprobs


@pytest.mark.parametrize("prompts", [["the fox", "one two"], [[1, 50, 60], [70]]], ids=str)
def test_each_prompt_of_a_completion_gets_its_choices(server, solo, prompts):
    shaped = {"regex": "[a-z ]{20}"}
    alone = [
        {"prompt": p, "raw": True} if isinstance(p, str) else {"prompt": (*p,)} for p in prompts
    ]
    expected = [answer.text for each in alone for answer in solo(**each, **shaped, top=2).answers]
    body = {"prompt": prompts, "n": 2, **shaped}
    choices = Completion.model_validate(server.ask(TEXT, body)[1], strict=True).choices
    assert [(choice.index, choice.text) for choice in choices] == list(enumerate(expected))
    assert joined(server.ask(TEXT, body | {"stream": True})[1]) == expected
    assert joined([server.ask(TEXT, body | {"prompt": prompts[0]})[1]]) == expected[:2]


@pytest.mark.parametrize("max_tokens", [0, 1])
def test_an_echoed_prompt_has_the_logprobs_of_transformers(server, tiny_model, max_tokens):
    ids = random_ids(300)
    rows = log_softmax(oracle_logits(load_oracle(tiny_model), ids))
    request = {"prompt": ids, "echo": True, "logprobs": 1, "max_tokens": max_tokens}
    scores = Completion.construct(**server.ask(TEXT, request)[1]).choices[0].logprobs
    assert (scores.token_logprobs[0], len(scores.tokens)) == (None, len(ids) + max_tokens)
    assert scores.token_logprobs[1:300] == pytest.approx(rows[range(299), ids[1:]], abs=1e-3)
    best = [max(top.values()) for top in scores.top_logprobs[1:300]]
    assert best == pytest.approx(rows[:-1].max(axis=1), abs=1e-3)


def test_an_echo_comes_first_and_offsets_point_at_their_tokens(server):
    body = {"prompt": "the é fox<|im_end|>one", "echo": True, "logprobs": 0, "regex": "[a-z]{9}"}
    [choice] = server.ask(TEXT, body)[1]["choices"]
    assert choice["text"].startswith(body["prompt"])
    assert joined(server.ask(TEXT, body | {"stream": True})[1]) == [choice["text"]]
    places = zip(choice["logprobs"]["tokens"], choice["logprobs"]["text_offset"], strict=True)
    for token, offset in list(places)[:-1]:  # the last ends the answer
        spelled = "é" if token.startswith("bytes:") else token.replace("<s>", "").strip()
        assert choice["text"][offset:].lstrip().startswith(spelled)


def test_a_control_token_among_a_chats_alternatives_goes_by_its_name(server):
    body = {"messages": HI, "logprobs": True, "top_logprobs": 20, "max_tokens": 100, "beams": 1}
    tokens = server.ask(CHAT, body)[1]["choices"][0]["logprobs"]["content"]
    named = {top["token"] for each in tokens for top in each["top_logprobs"] if not top["bytes"]}
    assert named and named <= server.engine.prompter.tokenizer.markers.keys()


@pytest.mark.parametrize(
    "response_format",
    [
        {"type": "json_object", "schema": {"const": {"a": 7}}},
        {"type": "json_schema", "json_schema": {"name": "a", "const": {"a": 7}}},
    ],
)
def test_a_schema_holds_in_the_places_that_other_servers_take_it(server, response_format):
    body = {"messages": HI, "response_format": response_format, "max_tokens": 40}
    _, reply = server.ask(CHAT, body)
    assert json.loads(reply["choices"][0]["message"]["content"]) == {"a": 7}
