"""Tiny random checkpoints, saved by transformers."""

import copy
import hashlib
import io
import json
import os
import random
import shutil
import sys
from pathlib import Path

VOCABULARY = 400
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 48,
    "intermediate_size": 80,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": None,
}


def random_model(model_type="llama", seed=0, **settings):
    """A transformers model whose every parameter, norms and biases too, is random."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    config = AutoConfig.for_model(model_type, **copy.deepcopy(SIZES | settings))  # it edits them
    model = AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            noise = torch.randn(parameter.shape, generator=generator)
            parameter.copy_(parameter + 0.2 * noise if "norm" in name else 0.2 * noise)
        for name, values in (*model.named_parameters(), *model.named_buffers()):
            if name.endswith(("scale", "layer_scalar")) and values.dim():  # Gemma 4's, near 1
                values.copy_(0.5 + torch.rand(values.shape, generator=generator))
    return model


def save_with_mxfp4_experts(model, folder):
    """As gpt-oss was released. The model's experts are drawn anew, to equal what is saved."""
    import torch
    from safetensors.torch import save_file
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    generator, tensors = torch.Generator().manual_seed(0), model.state_dict()
    for name in [name for name in tensors if name.endswith("_proj")]:
        experts, inputs, outputs = (weight := tensors.pop(name)).shape
        shape, drawn = (experts, outputs, inputs // 32), {"generator": generator}
        blocks = tensors[f"{name}_blocks"] = torch.randint(256, (*shape, 16), **drawn).byte()
        scales = tensors[f"{name}_scales"] = torch.randint(121, 124, shape, **drawn).byte()
        weight.copy_(convert_moe_packed_tensors(blocks, scales, dtype=torch.float32))
    model.save_pretrained(folder)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] = {"quant_method": "mxfp4"}
    (folder / "config.json").write_text(json.dumps(config))


def save_tokenizer(folder):
    """A BPE model with byte fallback, in which the ChatML markers are ids 3 and 4."""
    import sentencepiece

    words = "the a quick brown fox user assistant system hello world one two three is of and to"
    rng = random.Random(0)
    letters = "abcdefghijklmnopqrstuvwxyz"
    pool = words.split() * 20 + ["".join(rng.choices(letters, k=4)) for _ in range(200)]
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(" ".join(rng.choices(pool, k=10)) + "." for _ in range(300)),
        model_writer=model,
        model_type="bpe",
        vocab_size=VOCABULARY,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        control_symbols=["<|im_start|>", "<|im_end|>"],
        num_threads=1,
        minloglevel=2,
    )
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    config = {"bos_token": "<s>", "eos_token": "<|im_end|>", "legacy": False}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def save_tiny_chat_model(folder, **settings):
    """With no torch, it can be one of those prepared in the folder TINY_MODELS."""
    store = os.environ.get("TINY_MODELS")
    if store and (prepared := Path(store, _name(settings))).is_dir():
        shutil.copytree(prepared, folder, dirs_exist_ok=True)
    else:
        random_model(**settings).save_pretrained(folder)
        save_tokenizer(folder)
    return folder


def prepare_tiny_models(store):
    """Those that tests use with no oracle beside them."""
    from support.families import FAMILIES

    variants = [{}, {"num_hidden_layers": 1}, {"hidden_size": 256, "intermediate_size": 96}]
    variants += [{"max_position_embeddings": context} for context in (32, 8192)]
    variants += [{"max_position_embeddings": 256, "num_hidden_layers": 1}]
    for _, model_type, sizes in map(FAMILIES.get, ("llama", "lfm2", "qwen3_5", "gpt_oss")):
        variants.append({"model_type": model_type, **sizes})
    for settings in variants:
        if not (folder := store / _name(settings)).exists():
            save_tiny_chat_model(folder.with_suffix(".draft"), **settings).rename(folder)


def _name(settings):
    return hashlib.sha256(json.dumps(SIZES | settings, sort_keys=True).encode()).hexdigest()[:16]


if __name__ == "__main__":
    prepare_tiny_models(Path(sys.argv[1]))
