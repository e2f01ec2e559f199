"""tokenizer.json, against the tokenizers library."""

import json
from pathlib import Path

import pytest
import tokenizers
from hypothesis import example, given, settings
from hypothesis import strategies as st

from beamchat.models.errors import ModelError
from beamchat.models.tokenizer import Tokenizer, steps
from support.vocabularies import (
    CODE,
    KINDS,
    MARKERS,
    PROSE,
    TEXTS,
    hub_tokenizer,
    save,
    tokenizer_json,
)

REAL = ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"]


def load_both(folder):
    return Tokenizer.load(folder), tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))


@pytest.fixture(
    scope="module", params=[*KINDS, *(pytest.param(r, marks=pytest.mark.real_model) for r in REAL)]
)
def pair(request, tmp_path_factory):
    if request.param in REAL:
        return load_both(hub_tokenizer(request.param))
    folder = tmp_path_factory.mktemp(request.param)
    return load_both(save(folder, tokenizer=tokenizer_json(request.param)))


@given(st.lists(TEXTS | st.sampled_from([*MARKERS, "<|endoftext|>"]), max_size=4).map("".join))
@example(PROSE)
@example(CODE)
@example(Path(json.__file__).read_text(encoding="utf-8"))
@example("a" * 1001 + " " * 1001 + "=" * 1001)
def test_ids_equal_the_librarys(pair, text):
    ours, theirs = pair
    assert ours.encode_marked(text) == theirs.encode(text, add_special_tokens=False).ids


def test_pieces_and_size_equal_the_librarys(pair):
    ours, theirs = pair
    assert {ours.piece(id): id for id in range(ours.size)} == theirs.get_vocab()


def test_text_comes_back(pair):
    ours, _ = pair
    text = PROSE.replace("e\u0301", "") + "<think>"
    assert ours.decode(ours.encode(text)) == text
    for fragment in ("the", " the"):
        spelled = b"".join(ours.token_bytes[id] for id in ours.encode_fragment(fragment))
        assert spelled == fragment.encode()


def test_plain_text_never_yields_a_marker(pair):
    ours, _ = pair
    assert not set(ours.encode(" ".join(ours.markers))) & set(ours.markers.values())
    assert {ours.token_bytes[id] for id in ours.markers.values()} == {b""}


def test_ignore_merges_finds_pieces_that_no_merge_makes(tmp_path):
    spec = tokenizer_json("llama3")
    whole = Tokenizer.load(save(tmp_path, tokenizer=spec)).encode(PROSE)
    spec["model"]["ignore_merges"] = False
    ours, theirs = load_both(save(tmp_path, tokenizer=spec))
    assert ours.encode(PROSE) == theirs.encode(PROSE).ids != whole


@pytest.mark.parametrize("kind", ["qwen", "llama2", "mistral"])
@pytest.mark.parametrize("flag", ["lstrip", "rstrip", "single_word", "normalized"])
def test_flags_of_added_tokens(tmp_path, kind, flag):
    spec = tokenizer_json(kind)
    for token in spec["added_tokens"]:
        token[flag] = not token["special"] or flag != "normalized"
    ours, theirs = load_both(save(tmp_path, tokenizer=spec))

    @settings(max_examples=40)
    @given(
        st.lists(st.sampled_from(["<think>", "</s>", " ", "\n", "\x1c", "the", "."])).map("".join)
    )
    def check(text):
        assert ours.encode_marked(text) == theirs.encode(text).ids

    check()


@pytest.mark.parametrize("behavior", steps.BEHAVIORS)
@pytest.mark.parametrize("invert", [False, True])
def test_split_behaviors(behavior, invert):
    name = behavior.replace("With", "_with_").lower()
    theirs = tokenizers.pre_tokenizers.Split("-", name, invert)
    for text in ("a-b--c", "--a-", "-", "abc"):
        words = steps.run([["split", "-", behavior, invert]], text, spaced=True)
        assert list(words) == [word for word, _ in theirs.pre_tokenize_str(text)]


@pytest.mark.parametrize("fuse", [False, True])
def test_unknown_letters_without_byte_fallback(tmp_path, fuse):
    spec = tokenizer_json("mistral")
    spec["model"] |= {"byte_fallback": False, "fuse_unk": fuse}
    ours, theirs = load_both(save(tmp_path, tokenizer=spec))
    assert ours.encode("the ☃☃☃ end☃") == theirs.encode("the ☃☃☃ end☃").ids


def test_a_turn_marker_that_is_not_called_special_is_still_a_marker(tmp_path):
    spec = tokenizer_json("qwen")
    for token in spec["added_tokens"]:
        token["special"] = False
    tokenizer = Tokenizer.load(save(tmp_path, tokenizer=spec))
    assert set(tokenizer.markers) == {"<|im_start|>", "<|im_end|>"}


def test_a_tiktoken_file_called_tokenizer_model_is_passed_over(tmp_path):
    ours, theirs = load_both(
        save(tmp_path, b"IQ== 0\nIg== 1\n", tokenizer=tokenizer_json("llama3"))
    )
    assert ours.encode(PROSE) == theirs.encode(PROSE).ids


def split_on(pattern):
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated"}
    return {"type": "Sequence", "pretokenizers": [split, {"type": "ByteLevel"}]}


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"model": {"type": "WordPiece", "vocab": {}}}, "a WordPiece model"),
        ({"model": {"vocab": [["a", 0.0]]}}, "a Unigram model"),
        ({"model": {"type": "BPE", "end_of_word_suffix": "</w>"}}, "end_of_word_suffix"),
        ({"normalizer": {"type": "Precompiled"}}, "a Precompiled normalizer"),
        ({"pre_tokenizer": {"type": "Whitespace"}}, "a Whitespace pre-tokenizer"),
        ({"pre_tokenizer": None}, "neither byte-level nor"),
        ({"pre_tokenizer": split_on("(")}, "split pattern"),
        ({"model": None}, "malformed"),
        ({"model": {"type": "BPE", "vocab": {"a": 10**12}, "merges": []}}, "not an id"),
        ({"added_tokens": [{"id": -1, "content": "x"}]}, "not an id"),
        ({"added_tokens": [{"id": 1, "content": 5}]}, "malformed"),
    ],
)
def test_other_kinds_are_refused_by_name(tmp_path, change, named):
    with pytest.raises(ModelError, match=named):
        Tokenizer.load(save(tmp_path, tokenizer=tokenizer_json("gpt2") | change))


def test_a_pattern_that_backtracks_without_end_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(steps, "MAX_PATTERN_SECONDS", 0.05)
    spec = tokenizer_json("gpt2") | {"pre_tokenizer": split_on("(a|aa)+$")}
    with pytest.raises(ModelError, match="too slow"):
        Tokenizer.load(save(tmp_path, tokenizer=spec)).encode("a" * 80 + "!")
