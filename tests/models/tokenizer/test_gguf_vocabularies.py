"""A GGUF file's vocabulary, against the tokenizer that it was converted from."""

import json

import pytest
import tokenizers
from hypothesis import example, given, settings
from sentencepiece import SentencePieceProcessor
from tokenizers import pre_tokenizers as pre

from beamchat.models.checkpoint.find import find_checkpoint
from beamchat.models.tokenizer import steps
from beamchat.models.tokenizer.gguf import import_gguf_vocabulary
from beamchat.models.tokenizer.pipeline import Pipeline
from beamchat.models.tokenizer.pretokenizers import PRE_TOKENIZERS
from support.vocabularies import (
    CODE,
    PROSE,
    TEXTS,
    gguf_keys,
    sentencepiece_model,
    tokenizer_json,
    write_gguf,
)


def load(folder, keys, architecture="llama"):
    path = write_gguf(folder / "vocabulary.gguf", keys, architecture=architecture)
    return find_checkpoint(str(path)).tokenizer()


def sentencepiece_keys(model, added=()):
    """`added` are (text, type)."""
    processor = SentencePieceProcessor(model_proto=model)
    kinds = {2: processor.is_unknown, 3: processor.is_control, 6: processor.is_byte}
    ids = range(len(processor))
    types = [next((kind for kind, holds in kinds.items() if holds(id)), 1) for id in ids]
    return {
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": [*map(processor.id_to_piece, ids), *(text for text, _ in added)],
        "tokenizer.ggml.scores": [*map(processor.get_score, ids), *(-1000.0 for _ in added)],
        "tokenizer.ggml.token_type": types + [kind for _, kind in added],
    }


@pytest.mark.parametrize(
    ("kind", "name"),
    [("gpt2", "gpt-2"), ("smollm2", "smollm"), ("qwen", "qwen2"), ("llama3", "llama-bpe")],
)
def test_byte_level_ids(tmp_path, kind, name):
    ours = load(tmp_path, gguf_keys(kind, name))
    theirs = tokenizers.Tokenizer.from_str(json.dumps(tokenizer_json(kind)))
    assert (ours.size, ours.adds_bos) == (theirs.get_vocab_size(), kind == "llama3")
    assert ours.markers["<|im_end|>"] not in ours.encode("<|im_end|>")

    @settings(max_examples=30)
    @given(TEXTS)
    @example(f"{PROSE}<|im_end|>{CODE}<think>[PAD639]")
    def check(text):
        assert ours.encode_marked(text) == theirs.encode(text).ids

    check()


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("dbrx", "WON|'T| parseHTML| |123|4|!\n|/नमस|्त|े"),
        ("lfm2", "WON|'T| parseHTML| |123|4|!\n|/नमस|्त|े"),
        ("qwen35", "WON|'T| parseHTML| |1|2|3|4|!\n|/नमस्ते"),
        ("gpt-4o", "WON'T| parse|HTML| |123|4|!\n/|नमस्ते"),
        ("tekken", "WON|'T| parse|HTML| |1|2|3|4|!\n/|नमस्ते"),
        ("pixtral", "WON|'T| parse|HTML| |1|2|3|4|!\n/|नमस्ते"),
        ("falcon3", "WON|'T| parseHTML| |123|4|!\n|/नमस|्त|े"),
        ("deepseek-coder", "WON|'|T| parseHTML| |1|2|3|4|!|\n|/|你好"),
        ("deepseek-llm", "WON|'|T| parseHTML| |1234|!|\n|/|你好"),
        ("default", "WON|'|T| parseHTML| |123|4|!|\n|/|你好"),
    ],
)
def test_the_other_patterns(name, words):
    splitters = Pipeline(PRE_TOKENIZERS[name].spec({}, [])).splitters
    to_bytes = pre.ByteLevel(add_prefix_space=False, use_regex=False).pre_tokenize_str
    found = steps.run(splitters, words.replace("|", ""), spaced=False)
    assert list(found) == [to_bytes(word)[0][0] for word in words.split("|")]


@pytest.mark.parametrize("stated", [None, "default"])
@pytest.mark.parametrize(
    ("architecture", "meant"),
    [("granite", "default"), ("gptoss", "gpt-4o"), ("mistral3", "tekken"), ("llama", "llama-bpe")],
)
def test_where_a_file_names_no_pattern(stated, architecture, meant):
    keys = gguf_keys() | {"general.architecture": architecture}
    if architecture == "llama":  # Llama 3, by the id of this marker
        more = 128010 - len(keys["tokenizer.ggml.tokens"])
        keys["tokenizer.ggml.tokens"] += ["unused"] * (more - 1) + ["<|eot_id|>"]
        keys["tokenizer.ggml.token_type"] += [5] * more
    ours, named = (
        import_gguf_vocabulary("file", keys | {"tokenizer.ggml.pre": name})
        for name in (stated, meant)
    )
    assert ours == named


@pytest.mark.parametrize("said", [{"model": "gemma4"}, {"model": "llama", "pre": "gemma4"}])
def test_gemma4_ids(tmp_path, said):
    spec = tokenizer_json("gemma3")
    theirs = tokenizers.Tokenizer.from_str(json.dumps(spec | {"added_tokens": []}))
    keys = sentencepiece_keys(sentencepiece_model(), [("<|channel>", 4), ("<channel|>", 4)])
    stated = said | {"merges": [" ".join(merge) for merge in spec["model"]["merges"]]}
    stated |= {"scores": [-1000.0] * len(keys["tokenizer.ggml.tokens"])}
    stated |= {"bos_token_id": 1, "add_bos_token": False}
    ours = load(tmp_path, keys | {f"tokenizer.ggml.{k}": v for k, v in stated.items()}, "gemma4")
    assert ours.adds_bos and {"<|channel>", "<channel|>"} <= ours.markers.keys()

    @settings(max_examples=30)
    @given(TEXTS)
    @example(f" {PROSE}<|channel>{CODE}")
    def check(text):
        assert ours.encode(text) == theirs.encode(text).ids

    check()


@pytest.mark.parametrize("architecture", ["llama", "gemma3"])
def test_sentencepiece_ids(tmp_path, architecture):
    model = sentencepiece_model(add_dummy_prefix=architecture == "llama")
    ours = load(tmp_path, sentencepiece_keys(model), architecture)
    theirs = SentencePieceProcessor(model_proto=model)
    assert (ours.bos_id, ours.eos_id, ours.adds_bos) == (1, 2, True)

    @settings(max_examples=30)
    @given(TEXTS)
    @example(f" {PROSE}</s>{CODE}")
    def check(text):
        assert ours.encode(text) == theirs.encode(text)

    check()


def test_tokens_added_to_a_sentencepiece_vocabulary(tmp_path):
    model = sentencepiece_model()
    n = len(SentencePieceProcessor(model_proto=model))
    added = [("<|user|>", 4), ("<table>", 4), ("    ", 4), ("<ctrl>", 3), (f"[PAD{n + 4}]", 2)]
    keys = sentencepiece_keys(model, added)
    gemma, phi = load(tmp_path, keys, "gemma3"), load(tmp_path, keys, "phi3")
    assert {"<|user|>", "<ctrl>"} <= gemma.markers.keys()
    assert gemma.encode("<table>    ") == [n + 1, n + 2]
    assert gemma.decode(range(n, n + 5)) == "<table>    "
    assert gemma.encode_marked("<|user|>\nhello") == [n, *gemma.encode("\nhello")]
    assert phi.encode_marked("<|user|>\nhello") == [n, *phi.encode("hello")]
