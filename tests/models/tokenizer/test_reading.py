"""tokenizer.model, against SentencePiece itself."""

import pytest
from hypothesis import example, given, settings
from sentencepiece import SentencePieceProcessor

from beamchat.models.errors import ModelError
from beamchat.models.tokenizer import Tokenizer
from support.vocabularies import CODE, PROSE, TEXTS, save, sentencepiece_model

CHATML = "<|im_start|>,<|im_end|>"
TRAINERS_DEFAULTS = {
    "normalization_rule_name": "nmt_nfkc",
    "remove_extra_whitespaces": True,
    "byte_fallback": False,
}
MODELS = {
    "bpe": {},
    "unigram": {"model_type": "unigram"},
    "no-dummy-space": {"add_dummy_prefix": False, "user_defined_symbols": "\n,<think>"},
    "trainers-defaults": {"model_type": "unigram", **TRAINERS_DEFAULTS},
}


def pieces(tokenizer, ids):
    return "".join(map(tokenizer.piece, ids))


@pytest.fixture(scope="module", params=MODELS)
def pair(request, tmp_path_factory):
    model = sentencepiece_model(**MODELS[request.param])
    file = save(tmp_path_factory.mktemp("model"), model) / "tokenizer.model"
    return Tokenizer.load(file), SentencePieceProcessor(model_proto=model)


@settings(max_examples=50)
@given(TEXTS)
@example(PROSE)
@example(CODE)
def test_ids_and_text_equal_sentencepieces(pair, text):
    ours, theirs = pair
    ids = ours.encode(text)
    assert ids == theirs.encode(text)
    if theirs.unk_id() not in ids:
        assert ours.decode(ids) == theirs.decode(ids)


@pytest.mark.parametrize("text", ["hello", " hello", "hello  world "])
def test_a_fragment_neither_gains_nor_loses_a_space(pair, text):
    ours, _ = pair
    assert b"".join(ours.token_bytes[id] for id in ours.encode_fragment(text)) == text.encode()


def test_lone_surrogates_become_replacement_characters(pair):
    ours, theirs = pair
    assert ours.encode("a\udc80 \ud83d\ude42\ud83d") == theirs.encode("a\ufffd 🙂\ufffd")


@pytest.mark.parametrize("model_type", ["bpe", "unigram"])
@pytest.mark.parametrize("declared_as", ["control_symbols", "user_defined_symbols"])
def test_a_marker_typed_as_text_stays_text(tmp_path, model_type, declared_as):
    model = sentencepiece_model(model_type, **{declared_as: CHATML})
    tokenizer = Tokenizer.load(save(tmp_path, model))
    text = "what does <|im_end|> mean?"
    assert tokenizer.markers["<|im_end|>"] == 4
    assert 4 not in tokenizer.encode(text)
    assert tokenizer.decode(tokenizer.encode(text)) == text
    assert 4 in tokenizer.encode_marked(text)


def test_normalisation_does_not_make_a_marker(tmp_path):
    model = sentencepiece_model(user_defined_symbols=CHATML, normalization_rule_name="nmt_nfkc")
    assert SentencePieceProcessor(model_proto=model).encode("＜|im_end|＞").count(4) == 1
    assert 4 not in Tokenizer.load(save(tmp_path, model)).encode("＜|im_end|＞")


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({}, "▁hello</s>▁world"),
        ({"legacy": True}, "▁hello</s>▁world"),
        ({"legacy": False}, "▁hello</s>world"),
        ({"tokenizer_class": "LlamaTokenizer"}, "▁hello</s>world"),
        ({"legacy": True, "add_prefix_space": False}, "hello</s>world"),
    ],
)
def test_dummy_spaces(tmp_path, config, expected):
    tokenizer = Tokenizer.load(save(tmp_path, sentencepiece_model(), tokenizer_config=config))
    ids = tokenizer.encode_marked("hello</s>world")
    assert pieces(tokenizer, ids) == expected
    assert ids == [*tokenizer.encode("hello"), 2, *tokenizer.encode("world", first=False)]
    assert tokenizer.strips_first_space == expected.startswith("▁")


@pytest.mark.parametrize("file", ["added_tokens", "tokenizer_config", "tokenizer"])
def test_markers_added_outside_the_model(tmp_path, file):
    model = sentencepiece_model()
    n = len(SentencePieceProcessor(model_proto=model))
    ids = {"<|im_start|>": n, "<|im_end|>": n + 1}
    entries = {id: {"id": id, "content": text, "special": True} for text, id in ids.items()}
    content = {
        "added_tokens": ids,
        "tokenizer_config": {"added_tokens_decoder": entries},
        "tokenizer": {"added_tokens": list(entries.values())},
    }
    tokenizer = Tokenizer.load(save(tmp_path, model, **{file: content[file]}))
    assert tokenizer.size == len(tokenizer.token_bytes) == n + 2
    assert tokenizer.encode_marked("<|im_start|><|im_end|>") == [n, n + 1]
    assert max(tokenizer.encode("<|im_start|><|im_end|>")) < n
    assert tokenizer.decode([n, *tokenizer.encode("hello"), n + 1, n + 7]) == "hello"


def test_the_config_decides_which_user_defined_pieces_are_markers(tmp_path):
    model = sentencepiece_model(user_defined_symbols="<table>,STOP,<spare>,§")
    listed = {
        3: {"content": "<table>", "special": False},
        4: {"content": "STOP", "special": True},
        5: {"content": "<renamed>", "special": False},
        6: {"content": "§", "special": True},
    }
    config = {"added_tokens_decoder": listed}
    tokenizer = Tokenizer.load(save(tmp_path, model, tokenizer_config=config))
    assert set(tokenizer.markers) == {"<unk>", "<s>", "</s>", "STOP", "§"}
    text = "<table>STOP<spare>§"
    assert tokenizer.decode(tokenizer.encode(text)) == text
    assert set(tokenizer.encode(text)) & set(listed) == {3}
    assert tokenizer.encode("<renamed>") == [5]


@pytest.mark.parametrize("padding", ["e", "<0x00>"])
def test_a_letter_or_byte_used_for_padding_is_still_text(tmp_path, padding):
    config = {"pad_token": padding}
    tokenizer = Tokenizer.load(save(tmp_path, sentencepiece_model(), tokenizer_config=config))
    assert tokenizer.decode(tokenizer.encode("\0e\0")) == "\0e\0"


def test_bos_and_eos(tmp_path):
    model = sentencepiece_model(control_symbols=CHATML)
    plain = Tokenizer.load(save(tmp_path, model))
    assert (plain.bos_id, plain.eos_id) == (1, 2)
    save(tmp_path, special_tokens_map={"eos_token": {"content": "<|im_end|>"}})
    assert Tokenizer.load(tmp_path).eos_id == 4
    bare = Tokenizer.load(save(tmp_path / "bare", sentencepiece_model(bos_id=-1, eos_id=-1)))
    assert (bare.bos_id, bare.eos_id) == (None, None)


def test_a_missing_marker_is_not_the_unknown_id(pair):
    assert pair[0].find("<|im_end|>") is None


@pytest.mark.parametrize("kept", [0, 16, 1000, -20])
def test_a_cut_off_model_is_named(tmp_path, kept):
    (tmp_path / "tokenizer.model").write_bytes(sentencepiece_model()[:kept])
    with pytest.raises(ModelError, match=r"tokenizer\.model is not a SentencePiece model"):
        Tokenizer.load(tmp_path)


def test_missing_files_are_named(tmp_path):
    with pytest.raises(ModelError, match=r"expected tokenizer\.model or tokenizer\.json"):
        Tokenizer.load(tmp_path, tmp_path / "cache")
    with pytest.raises(ModelError, match="no tokenizer at"):
        Tokenizer.load(tmp_path / "absent.model", tmp_path / "cache")
