"""`make vocabularies`: the real vocabularies and chat templates in llama.cpp's source."""

import json
import os
import random
from functools import cache
from pathlib import Path

import pytest
from transformers import GemmaTokenizer
from transformers.utils.chat_template_utils import render_jinja_template

from beamchat import ModelError
from beamchat.chat.prompt.prompter import Prompter
from beamchat.chat.prompt.reasoning import Reasoning
from beamchat.models.checkpoint.find import find_checkpoint
from beamchat.models.tokenizer import Tokenizer
from support.vocabularies import CODE, MARKERS_OF, PROSE, with_markers, write_gguf

MODELS = Path(os.environ["LLAMA_CPP"], "models")
NAMES = sorted(file.name[len("ggml-vocab-") : -len(".gguf.inp")] for file in MODELS.glob("*.inp"))
BETWEEN = "\n__ggml_vocab_test__\n"
REFUSED = {"bert-bge": "bert", "command-r": "command-r", "falcon": "falcon", "mpt": "mpt"}


@cache
def checkpoint(name):
    return find_checkpoint(str(MODELS / f"ggml-vocab-{name}.gguf"))


@cache
def tokenizer(name):
    return checkpoint(name).tokenizer()


def cases(name):
    texts, ids = (Path(f"{checkpoint(name).path}.{kind}").read_bytes() for kind in ("inp", "out"))
    texts = texts.decode().removesuffix(BETWEEN).split(BETWEEN)
    return list(zip(texts, ([*map(int, line.split())] for line in ids.splitlines()), strict=True))


@pytest.mark.parametrize("name", [name for name in NAMES if name not in REFUSED])
def test_every_expected_id(name):
    assert cases(name)
    assert [(text, tokenizer(name).encode(text)) for text, _ in cases(name)] == cases(name)


@pytest.mark.parametrize("name", REFUSED)
def test_the_others_are_refused_by_name(name):
    with pytest.raises(ModelError, match=f"'{REFUSED[name]}'.* not supported"):
        tokenizer(name)


def test_gemma4_as_transformers_saves_it(tmp_path):
    stated = checkpoint("gemma-4").metadata
    theirs = GemmaTokenizer(
        {text: id for id, text in enumerate(stated["tokenizer.ggml.tokens"])},
        [tuple(merge.split(" ")) for merge in stated["tokenizer.ggml.merges"]],
    )
    theirs.save_pretrained(tmp_path)
    rng, bits = random.Random(0), [*PROSE.split(), *CODE.split(), *" \n\t", "  ", "<td>", "\n" * 20]
    texts = ["".join(rng.choices(bits + [" "] * 20, k=30)) for _ in range(2000)]
    texts += [text for text, _ in cases("gemma-4")] + [c * n for c in " \n\t-" for n in range(100)]
    for ours in (tokenizer("gemma-4"), Tokenizer.load(tmp_path)):
        for text in texts:
            assert ours.encode(text) == theirs.encode(text, add_special_tokens=False), text


ROLES = ("system", "user", "assistant", "user")
CHAT = [{"role": role, "content": f"The {role} says hello"} for role in ROLES]
ANALYSIS = "<|channel|>analysis<|message|>"
FINAL = "<|end|><|start|>assistant<|channel|>final<|message|>"


@pytest.mark.parametrize(
    ("template", "family", "think", "added", "state", "ends"),
    [
        ("google-gemma-4-31B-it", "gemma4", None, "", "NONE", "<turn|> <eos> <|tool_response>"),
        ("google-gemma-4-31B-it", "gemma4", True, "", "POSSIBLE", "<turn|>"),
        ("mistralai-Ministral-3-14B-Reasoning-2512", "mistral", None, "", "POSSIBLE", "</s>"),
        ("Mistral-Small-3.2-24B-Instruct-2506", "mistral", None, "", "POSSIBLE", "</s>"),
        ("unsloth-mistral-Devstral-Small-2507", "mistral", None, "", "POSSIBLE", "</s>"),
        ("openai-gpt-oss-120b", "harmony", None, ANALYSIS, "OPEN", "<|return|> <|call|> <|end|>"),
        ("openai-gpt-oss-120b", "harmony", False, ANALYSIS + FINAL, "NONE", "<|return|>"),
    ],
)
@pytest.mark.parametrize("chat", [CHAT, CHAT[1:2]])
def test_chat_templates(tmp_path, template, family, think, added, state, ends, chat):
    """Only Gemma's vocabulary is there. The others' markers are put into a small one."""
    if family == "gemma4":
        model, ours = checkpoint("gemma-4"), tokenizer("gemma-4")
    else:
        keys = with_markers(*MARKERS_OF[family].split())
        model = find_checkpoint(str(write_gguf(tmp_path / "vocabulary.gguf", keys)))
        ours = model.tokenizer()
    file = MODELS / "templates" / f"{template}.jinja"
    prompter = Prompter(ours, model, str(file))
    variables = ours.named | ({} if think is None else {"enable_thinking": think})
    [text], _ = render_jinja_template(
        [chat], chat_template=file.read_text(), add_generation_prompt=True, **variables
    )
    assert prompter.prompt(chat, think=think) == (
        ours.encode_marked(text + added),
        Reasoning[state],
    )
    assert {ours.markers[end] for end in ends.split()} <= prompter.end_ids
    assert set(prompter.tags.tokens) <= set(MARKERS_OF[family].split())

    def markers(text):
        ids = prompter.chat([{"role": "user", "content": text}])
        return [id for id in ids if id in ours.markers.values()]

    assert markers(json.dumps(list(ours.markers))) == markers("hello")
