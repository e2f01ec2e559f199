"""Which of a folder's files decide, against transformers' AutoTokenizer."""

import shutil
from pathlib import Path

import pytest
from transformers import AutoTokenizer

from beamchat.models.errors import ModelError
from beamchat.models.tokenizer import Tokenizer, cache
from support.vocabularies import CODE, MARKERS, PROSE, save, sentencepiece_model, tokenizer_json

SAMPLES = [PROSE, CODE, "hello</s>world", " hello</s> world", "<s>hello<|im_end|>\n  a", " "]
NAMED = {"bos_token": "<s>", "eos_token": "</s>"}


def assert_same_ids(folder):
    ours, theirs = (
        Tokenizer.load(folder, folder.parent / "cache"),
        AutoTokenizer.from_pretrained(folder),
    )
    for text in SAMPLES:
        assert ours.encode_marked(text) == theirs.encode(text, add_special_tokens=False), text


@pytest.mark.parametrize("spacing", ["llama2", "mistral"])
@pytest.mark.parametrize("setting", [{"legacy": True}, {"legacy": False}])
@pytest.mark.parametrize("model", [True, False])
def test_legacy_at_odds_with_tokenizer_json(tmp_path, spacing, setting, model):
    for family, name in [
        ("llama", "LlamaTokenizer"),
        ("llama", "PreTrainedTokenizerFast"),
        ("mistral", "LlamaTokenizer"),
        ("phi3", "LlamaTokenizerFast"),
    ]:
        folder = save(
            tmp_path / "model",
            sentencepiece_model() if model else None,
            tokenizer=tokenizer_json(spacing),
            tokenizer_config={"tokenizer_class": name} | NAMED | setting,
            config={"model_type": family},
        )
        assert_same_ids(folder)


def test_tokenizer_model_serves_where_tokenizer_json_cannot(tmp_path):
    spec = {"model": {"type": "Unigram", "vocab": []}}
    both = Tokenizer.load(save(tmp_path / "both", sentencepiece_model(), tokenizer=spec))
    alone = Tokenizer.load(save(tmp_path / "alone", sentencepiece_model()))
    assert both.encode(PROSE) == alone.encode(PROSE)


def save_merges(folder, family, **config):
    spec = tokenizer_json("qwen")
    config["added_tokens_decoder"] = {
        token["id"]: {key: token[key] for key in ("content", "special")}
        for token in spec["added_tokens"]
    }
    config |= NAMED | {"unk_token": MARKERS[0], "pad_token": MARKERS[0]}
    save(
        folder, vocab=spec["model"]["vocab"], tokenizer_config=config, config={"model_type": family}
    )
    lines = ["#version: 0.2", *map(" ".join, spec["model"]["merges"]), ""]
    (folder / "merges.txt").write_bytes("\r\n".join(lines).encode())
    return folder


@pytest.mark.parametrize(
    ("family", "config"),
    [
        ("llama", {"tokenizer_class": "GPT2Tokenizer"}),
        ("llama", {"tokenizer_class": "GPT2TokenizerFast", "add_prefix_space": True}),
        ("qwen2", {"tokenizer_class": "Qwen2Tokenizer"}),
        ("qwen3", {}),
    ],
)
def test_only_vocab_and_merges(tmp_path, family, config):
    assert_same_ids(save_merges(tmp_path / "model", family, **config))


def test_merges_of_an_unknown_class_are_refused(tmp_path):
    with pytest.raises(ModelError, match="for a CLIPTokenizer"):
        Tokenizer.load(save_merges(tmp_path, "llama", tokenizer_class="CLIPTokenizer"))


def test_an_entry_under_its_released_name_is_used(tmp_path, monkeypatch):
    released = Path(__file__).parents[2] / "fixtures" / "vocabulary-v1"
    shutil.copy(
        released / "entry.vocabulary", tmp_path / "373e051a9c7481d36133cfdf0e619eef.v1.vocabulary"
    )
    monkeypatch.setattr(cache, "pack", None)  # so building it again would fail
    assert Tokenizer.load(released, tmp_path).encode_marked("ab a<|end|>") == [3, 2, 0, 4]
