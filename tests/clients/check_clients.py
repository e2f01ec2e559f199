"""Other people's clients, unchanged, on `beamchat serve` with a real model. Run `make clients`.

Their packages are many and large, so they get an environment of their own and no place in CI.
"""

import json
from functools import partial
from typing import Literal

import numpy as np
import pytest
from langchain_openai import ChatOpenAI, OpenAIEmbeddings
from pydantic import BaseModel, Field
from sentence_transformers import SentenceTransformer
from transformers import AutoTokenizer

from beamchat import Chatbot
from beamchat.chat.options.declarations import ExampleOptions
from beamchat.models.checkpoint.find import find_checkpoint
from support.models import load_oracle, log_softmax, oracle_logits
from support.server import serve_command

MODEL, KEY = "135m", "s3cret"
SYSTEM, QUESTION = "Answer briefly.", "What is the capital of France?"
CHAT = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": QUESTION}]
ABOUT = "Give this as JSON, with a name and a city: Ada lives in London."
QUIZ = [
    {"question": QUESTION, "choices": ["Paris", "London, on the Thames", "Zürich"]},
    {"question": "How many legs has a spider?", "choices": ["Eight", "6", "It has no legs."]},
    {"question": "What is 東京 in English?", "choices": ["Tokyo", "Kyoto 🗾", "a river"]},
    {"question": "It rains. " * 120 + "Is it wet?", "choices": ["Yes", "No", "Who can say?"]},
]


class City(BaseModel, extra="forbid"):
    name: Literal["Paris", "London"]
    is_capital: bool


class Person(BaseModel, extra="forbid"):
    name: str = Field(max_length=20)  # or so small a model rambles
    city: City


@pytest.fixture(scope="module")
def server():
    with serve_command("-m", MODEL, "--api-key", KEY) as address:
        yield address


@pytest.fixture(scope="module")
def bot():
    return Chatbot.load(MODEL)


@pytest.fixture(scope="module")
def expected(bot):
    return bot.generate(CHAT).text


@pytest.fixture(scope="module")
def person(bot):
    answer = bot.generate(ABOUT, json_schema=Person.model_json_schema())
    return Person.model_validate_json(answer.text)


def test_openai(server, expected, person):
    chat, request = server.client(KEY).chat.completions, {"model": MODEL, "messages": CHAT}
    assert chat.create(**request).choices[0].message.content == expected
    chunks = chat.create(**request, stream=True)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == expected

    request |= {"messages": [{"role": "user", "content": ABOUT}], "response_format": Person}
    assert chat.parse(**request).choices[0].message.parsed == person
    with chat.stream(**request) as stream:
        assert stream.get_final_completion().choices[0].message.parsed == person


def test_embeddings(server):
    texts = [QUESTION, "東京", "It rains. " * 200]
    expected = SentenceTransformer(ExampleOptions.embedder).encode(texts, normalize_embeddings=True)
    reply = server.client(KEY).embeddings.create(model="all-MiniLM-L6-v2", input=texts)
    np.testing.assert_allclose([each.embedding for each in reply.data], expected, atol=1e-6)
    assert "only the start of 1 " in " ".join(reply.model_extra["notices"])
    langchain = OpenAIEmbeddings(base_url=server.url, api_key=KEY, check_embedding_ctx_length=False)
    np.testing.assert_allclose(langchain.embed_documents(texts), expected, atol=1e-6)


def test_langchain(server, expected, person):
    chat = ChatOpenAI(base_url=server.url, api_key=KEY, model=MODEL, stream_usage=True)
    whole = chat.invoke(CHAT)
    first, *rest = chat.stream(CHAT)
    streamed = sum(rest, first)
    assert whole.content == streamed.content == expected
    assert whole.usage_metadata["total_tokens"] == streamed.usage_metadata["total_tokens"]
    assert [reply.content for reply in chat.batch([CHAT] * 3)] == [expected] * 3

    structured = chat.with_structured_output(Person)
    assert structured.invoke(ABOUT) == list(structured.stream(ABOUT))[-1] == person


@pytest.mark.parametrize("flags", [[], ["--no-stream"]], ids=["streamed", "whole"])
def test_llm(server, expected, llm_on, flags):
    llm = partial(llm_on(server, MODEL, KEY), *flags)
    assert llm("-s", SYSTEM, QUESTION) == expected + "\n"
    assert "Madrid" in llm("--continue", "And the capital of Spain?")
    assert json.loads(llm("--schema", "name, city", ABOUT)) == {"name": "Ada", "city": "London"}


@pytest.mark.parametrize(("batch_size", "concurrent"), [(1, 1), (4, 2)], ids=str)
def test_lm_evaluation_harness(server, command, tmp_path, batch_size, concurrent):
    (tmp_path / "quiz.jsonl").write_text("\n".join(map(json.dumps, QUIZ)))
    task = {
        "task": "quiz",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(tmp_path / "quiz.jsonl")}},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "Q: {{question}}\nA:",
        "doc_to_choice": "choices",
        "doc_to_target": 0,
        "metric_list": [{"metric": "acc"}],
    }
    (tmp_path / "quiz.yaml").write_text(json.dumps(task))
    folder = find_checkpoint(MODEL).path
    settings = f"model={folder},base_url={server.url}/completions,tokenizer_backend=huggingface"
    command(
        "lm_eval",
        *(
            "--model",
            "local-completions",
            "--model_args",
            f"{settings},num_concurrent={concurrent}",
        ),
        *("--tasks", "quiz", "--batch_size", batch_size, "--include_path", tmp_path),
        *("--log_samples", "--output_path", tmp_path / "out"),
        OPENAI_API_KEY=KEY,
        HF_HUB_OFFLINE="1",
        HF_DATASETS_CACHE=str(tmp_path / "cache"),
    )

    tokenizer, oracle = AutoTokenizer.from_pretrained(folder), load_oracle(folder)
    [samples] = (tmp_path / "out").rglob("samples_*.jsonl")
    errors = []
    for sample in map(json.loads, samples.read_bytes().splitlines()):
        context = f"Q: {sample['doc']['question']}\nA:"
        start = len(tokenizer.encode(context))
        for choice, got in zip(sample["doc"]["choices"], sample["filtered_resps"], strict=True):
            ids = tokenizer.encode(f"{context} {choice}")
            rows = log_softmax(oracle_logits(oracle, ids)[start - 1 : -1])
            likelihood = rows[np.arange(len(rows)), ids[start:]].sum()
            errors.append(abs(float(got[0]) - likelihood) / len(rows))
            assert got[1] == str(
                rows.argmax(axis=1).tolist() == ids[start:]
            )  # whether it is greedy
    print(f"The largest error a token, of {len(errors)} log-likelihoods: {max(errors):.1e}")
    assert len(errors) == 12
    assert max(errors) < 1e-3
