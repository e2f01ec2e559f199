"""Small vocabularies of every kind that checkpoints ship, trained on the spot."""

import io
import json
import random
from functools import cache
from pathlib import Path

import gguf
import sentencepiece
import tokenizers
from hypothesis import strategies as st
from tokenizers import Regex, normalizers
from tokenizers import pre_tokenizers as pre

PROSE = (
    "It's 9:45, and they'll say we've WON'T-listed 1234567 cafés — naïve, isn't it?\r\n\r\n"
    "  Größe, привет мир, 你好世界, こんにちは, 🙂👍🏽 e\u0301 ﬁ ½ ٣٤\tthe end.  "
)
CODE = 'def add(a, b):\n    """Sum."""\n    if a<=b:\n\t\treturn {"x": [a+b, 0x1F]}  # ok\n\n\n'
MARKERS = ["<s>", "</s>", "<|im_start|>", "<|im_end|>"]
GGUF_VOCABULARY = 640
ADDED = ["<think>", "</think>"]
MARKERS_OF = {
    "gemma4": "<|turn> <|think|> <|channel> <channel|> <turn|>",
    "harmony": "<|start|> <|channel|> <|message|> <|return|> <|call|> <|end|>",
    "mistral": "[INST] [/INST] [SYSTEM_PROMPT] [/SYSTEM_PROMPT] [THINK] [/THINK]",
}

# Each library has its own edition of Unicode's tables, so keep to what all of them have.
_SETTLED = st.characters(codec="utf-8", exclude_categories=["Cn"])
_BITS = [*PROSE.split(), *CODE.split(), *ADDED, *" \n\t\r\0\x1c\x85\xa0▁\ufffd", "  ", "'S", "<"]
TEXTS = st.lists(st.sampled_from(_BITS) | st.just(" ") | _SETTLED, max_size=25).map("".join)


def corpus():
    rng = random.Random(0)
    words = [*PROSE.split(" "), *CODE.split(" "), "user", "assistant", "model", "hello", "world"]
    words += ["".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=4)) for _ in range(100)]
    return [" ".join(rng.choices(words, k=12)) for _ in range(300)]


@cache
def sentencepiece_model(model_type="bpe", **settings):
    """A serialised model. Lists of symbols are given as one text, with commas between."""
    model = io.BytesIO()
    defaults = {
        "vocab_size": 520,
        "hard_vocab_limit": False,
        "byte_fallback": True,
        "normalization_rule_name": "identity",
        "remove_extra_whitespaces": False,
    }
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(corpus()),
        model_writer=model,
        model_type=model_type,
        num_threads=1,
        minloglevel=2,
        **defaults | settings,
    )
    return model.getvalue()


def save(folder, model=None, **json_files):
    """Write tokenizer.model, and NAME.json for each keyword."""
    folder.mkdir(exist_ok=True)
    if model:
        (folder / "tokenizer.model").write_bytes(model)
    for name, content in json_files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


def gguf_keys(kind="qwen", pre="qwen2"):
    """A byte-level vocabulary as llama.cpp's converter writes it, padded."""
    spec = tokenizer_json(kind)
    texts = {id: (text, gguf.TokenType.NORMAL) for text, id in spec["model"]["vocab"].items()}
    for token in spec["added_tokens"]:
        kind = gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED
        texts[token["id"]] = (token["content"], kind)
    padded = [texts.get(id, (f"[PAD{id}]", gguf.TokenType.UNUSED)) for id in range(GGUF_VOCABULARY)]
    tokens = [text for text, _ in padded]
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": pre,
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [int(kind) for _, kind in padded],
        "tokenizer.ggml.merges": [" ".join(merge) for merge in spec["model"]["merges"]],
        "tokenizer.ggml.bos_token_id": tokens.index("<s>"),
        "tokenizer.ggml.eos_token_id": tokens.index("<|im_end|>"),
    }


def with_markers(*markers):
    """Instead of ChatML's, and of <think> and </think>."""
    keys = gguf_keys()
    tokens, kinds = keys["tokenizer.ggml.tokens"], keys["tokenizer.ggml.token_type"]
    start = tokens.index("<|im_start|>")
    for id, marker in enumerate([*markers, *(f"<spare {n}>" for n in range(4))], start):
        tokens[id], kinds[id] = marker, 3
    return keys | {"tokenizer.ggml.eos_token_id": tokens.index("</s>")}


def write_gguf(path, keys, tensors=(), architecture="llama", **settings):
    """Keys of None are left out. `tensors` are (name, values, type or None)."""
    writer = gguf.GGUFWriter(path, architecture, **settings)
    for key, value in keys.items():
        if key == "general.alignment":
            writer.add_custom_alignment(value)
        elif value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, values, kind in tensors:
        writer.add_tensor(name, values, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def hub_tokenizer(repo):
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    files = ("tokenizer_config.json", "tokenizer.json")
    paths = [try_to_load_from_cache(repo, file) or hf_hub_download(repo, file) for file in files]
    return Path(paths[-1]).parent


def _own_pattern(digits):
    pattern = (
        rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{digits}"
        r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    return pre.Sequence([pre.Split(Regex(pattern), "isolated"), _bytes(use_regex=False)])


def _bytes(add_prefix_space=False, **settings):
    return pre.ByteLevel(add_prefix_space=add_prefix_space, **settings)


_ESCAPE = normalizers.Replace(" ", "▁")
# name: normaliser, pre-tokenizer
BYTE_LEVEL = {
    "gpt2": (None, _bytes()),
    "prefix-space": (None, _bytes(add_prefix_space=True)),
    "smollm2": (None, pre.Sequence([pre.Digits(individual_digits=True), _bytes()])),
    "qwen": (normalizers.NFC(), _own_pattern(r"\p{N}")),
    "llama3": (None, _own_pattern(r"\p{N}{1,3}")),
    "falcon": (None, pre.Sequence([pre.Punctuation("contiguous"), _bytes(), pre.Digits()])),
}
CONVERTED = {
    "llama2": (normalizers.Sequence([normalizers.Prepend("▁"), _ESCAPE]), None),
    "mistral": (None, pre.Metaspace(prepend_scheme="first", split=False)),
    "metaspace": (None, pre.Metaspace(prepend_scheme="always", split=True)),
    "gemma3": (_ESCAPE, pre.Split(" ", "merged_with_previous")),
}
KINDS = [*BYTE_LEVEL, *CONVERTED]


def tokenizer_json(kind):
    """The content of a tokenizer.json that is laid out as the family `kind` lays out its own."""
    return json.loads(_tokenizer_json(kind))


@cache
def _tokenizer_json(kind):
    tokenizer = tokenizers.Tokenizer(_converted() if kind in CONVERTED else _trained(kind))
    tokenizer.normalizer, tokenizer.pre_tokenizer = (BYTE_LEVEL | CONVERTED)[kind]
    tokenizer.add_special_tokens(MARKERS)
    tokenizer.add_tokens([tokenizers.AddedToken(text, normalized=False) for text in ADDED])
    return tokenizer.to_str()


def _trained(kind):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.normalizer, tokenizer.pre_tokenizer = BYTE_LEVEL[kind]
    alphabet = [] if kind == "smollm2" else pre.ByteLevel.alphabet()  # SmolLM2 lacks some bytes
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=600, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(corpus(), trainer)
    bpe = json.loads(tokenizer.to_str())["model"]
    merges = [tuple(merge) for merge in bpe["merges"]]
    if kind == "llama3":  # which has pieces that no merge makes
        return tokenizers.models.BPE(bpe["vocab"], merges[:150], ignore_merges=True)
    return tokenizers.models.BPE(bpe["vocab"], merges)


def _converted():
    """Every way to join two pieces into a third is a merge, in the order of the third."""
    processor = sentencepiece.SentencePieceProcessor(model_proto=sentencepiece_model())
    ids = {processor.id_to_piece(id): id for id in range(len(processor))}
    halves = ((piece[:cut], piece[cut:]) for piece in ids for cut in range(1, len(piece)))
    merges = [(left, right) for left, right in halves if left in ids and right in ids]
    return tokenizers.models.BPE(ids, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
