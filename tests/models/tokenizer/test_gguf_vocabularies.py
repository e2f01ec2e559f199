"""A GGUF file's vocabulary, against the tokenizer that it was converted from."""

import json

import pytest
import tokenizers
from hypothesis import example, given, settings
from sentencepiece import SentencePieceProcessor
from tokenizers import pre_tokenizers as pre

from beamchat.models.checkpoint.find import find_checkpoint
from beamchat.models.tokenizer import steps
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
    ],
)
def test_the_other_patterns(name, words):
    splitters = Pipeline(PRE_TOKENIZERS[name].spec({}, [])).splitters
    to_bytes = pre.ByteLevel(add_prefix_space=False, use_regex=False).pre_tokenize_str
    found = steps.run(splitters, words.replace("|", ""), spaced=False)
    assert list(found) == [to_bytes(word)[0][0] for word in words.split("|")]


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
