"""Real models' templates, beside transformers: make templates TEMPLATES=llama.cpp/models/templates

Each is given SmolLM3's vocabulary, with its own control tokens added.
"""

import json
import os
import re
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer as Oracle
from transformers.utils.chat_template_utils import render_jinja_template

from beamchat.chat.prompt.prompter import Prompter
from beamchat.chat.tools.offer import read_tools
from beamchat.models.tokenizer import Tokenizer
from tests.chat.tools.calling import (
    ASKED,
    CALLS,
    TOOLS,
    Meaning,
    answer_with,
    calling,
    made,
    spelled,
)

FOLDER = Path(os.environ["TEMPLATES"])
NAMED = {"bos_token": "<|begin_of_text|>", "eos_token": "<|im_end|>"}
WRITING = {  # those that write calls, and how many at a time
    "Qwen-Qwen2.5-7B-Instruct": 3,
    "Qwen-Qwen3-0.6B": 3,
    "Qwen3-Coder": 3,
    "Qwen3.5-4B": 3,
    "meta-llama-Llama-3.1-8B-Instruct": 1,
    "meta-llama-Llama-3.2-3B-Instruct": 1,
    "meta-llama-Llama-3.3-70B-Instruct": 1,
    "mistralai-Mistral-Nemo-Instruct-2407": 3,
    "Mistral-Small-3.2-24B-Instruct-2506": 3,
    "mistralai-Ministral-3-14B-Reasoning-2512": 3,
    "ibm-granite-granite-4.0": 3,
    "ibm-granite-granite-4.1": 3,
}
SILENT = {  # those that write none, and how their models open one
    "ibm-granite-granite-3.3-2B-Instruct": "<|tool_call|>[{",
    "HuggingFaceTB-SmolLM3-3B": "<tool_call>\n{",
    "google-gemma-2-2b-it": "<tool_call>\n{",
    "microsoft-Phi-3.5-mini-instruct": "<tool_call>\n{",
}


def source(name):
    return (FOLDER / f"{name}.jinja").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def vocabulary(tmp_path_factory):
    oracle = Oracle.from_file(hf_hub_download("HuggingFaceTB/SmolLM3-3B", "tokenizer.json"))
    sources = "".join(map(source, WRITING | SILENT))
    oracle.add_special_tokens(
        sorted({*re.findall(r"<\|\w+\|>|\[/?[A-Z_]+\]|<\w+_of_turn>", sources)})
    )
    folder = tmp_path_factory.mktemp("vocabulary")
    oracle.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps(NAMED))
    return oracle, Tokenizer.load(folder)


def prompter_for(name, vocabulary):
    return Prompter(vocabulary[1], None, str(FOLDER / f"{name}.jinja"))


def rendered(name, messages, opening):
    given = {"tools": TOOLS, "add_generation_prompt": opening, "enable_thinking": False, **NAMED}
    return render_jinja_template([messages], chat_template=source(name), **given)[0][0]


def results(count):
    answering = {"role": "tool", "content": "sunny"}
    return [answering | {"tool_call_id": f"call0000{n + 1}"} for n in range(count)]


@pytest.mark.parametrize("name", WRITING)
def test_the_prompt_is_that_of_transformers(name, vocabulary):
    messages = [*ASKED, calling(CALLS[: WRITING[name]]), *results(WRITING[name])]
    ours = prompter_for(name, vocabulary).prompt(
        messages, think=False, tools=read_tools(TOOLS).shown
    )
    theirs = vocabulary[0].encode(rendered(name, messages, True), add_special_tokens=False)
    assert ours.ids == theirs.ids


@pytest.mark.parametrize("choice", ["auto", "required"])
@pytest.mark.parametrize("name", WRITING)
def test_a_model_may_write_calls_token_for_token_as_it_was_taught(name, choice, vocabulary):
    prompter, calls = prompter_for(name, vocabulary), CALLS[: WRITING[name]]
    turn = rendered(name, [*ASKED, calling(calls)], False).removeprefix(rendered(name, ASKED, True))
    turn = re.sub(r"call0000\d", "k3x9q2m7z", turn)  # a model's own ids are not asked for
    ids = vocabulary[0].encode(turn.rstrip(), add_special_tokens=False).ids[:-1]
    [answer] = answer_with(
        prompter, Meaning(prompter, ids), tool_choice=choice, think=False
    ).answers
    assert (made(answer), answer.text, answer.finish_reason) == (calls, "", "tool_calls")
    assert answer.token_ids[:-1] == ids


@pytest.mark.parametrize("name", SILENT)
def test_a_template_that_writes_no_calls_is_made_up_for(name, vocabulary):
    prompter, messages = prompter_for(name, vocabulary), [*ASKED, calling(CALLS), *results(3)]
    ids = prompter.prompt(messages, think=False, tools=read_tools(TOOLS).shown).ids
    text = spelled(prompter.tokenizer, ids)
    assert "Does get.weather." in text
    assert text.count("sunny") == 3
    turn = re.search(
        rf'{re.escape(SILENT[name])}"name": "get.weather".*\{{\}}\}}(\]|\s\S+?>)', text, re.S
    )
    model = Meaning(prompter, vocabulary[0].encode(turn[0], add_special_tokens=False).ids)
    assert made(answer_with(prompter, model, think=False).answers[0]) == CALLS
