"""Random weights in the shapes of models that a machine may be unable to download, as F16 files
from llama.cpp's own converter. A step takes as long on these as on the real ones."""

import json
import sys
import tempfile
from pathlib import Path

import torch
import transformers
from safetensors.torch import save_file

# The name of the vocabulary that llama.cpp's source has for each, and its text model's settings.
SHAPES = {
    "llama-8b": (
        "llama-bpe",
        transformers.LlamaConfig(
            architectures=["LlamaForCausalLM"],
            vocab_size=128_256,
            hidden_size=4096,
            intermediate_size=14_336,
            num_hidden_layers=32,
            num_key_value_heads=8,
            max_position_embeddings=8192,
        ),
    ),
    "qwen3.5-2b": (
        "qwen35",
        transformers.Qwen3_5TextConfig(
            architectures=["Qwen3_5ForCausalLM"],
            vocab_size=248_320,
            hidden_size=2048,
            intermediate_size=6144,
            num_hidden_layers=24,
            num_attention_heads=8,
            num_key_value_heads=2,
            head_dim=256,
            linear_num_key_heads=16,
            linear_num_value_heads=16,
            tie_word_embeddings=True,
        ),
    ),
    "gemma4-e2b": (
        "gemma-4",
        transformers.Gemma4TextConfig(
            architectures=["Gemma4ForCausalLM"],
            hidden_size=1536,
            intermediate_size=6144,
            num_hidden_layers=35,
            num_key_value_heads=1,
            layer_types=(["sliding_attention"] * 4 + ["full_attention"]) * 7,
            num_kv_shared_layers=20,
            use_double_wide_mlp=True,
            final_logit_softcapping=30.0,
        ),
    ),
}
TEMPLATE = "{% for message in messages %}{{ message.content }}\n{% endfor %}"


def save_checkpoint(config: transformers.PretrainedConfig, folder: Path) -> None:
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    torch.manual_seed(0)
    shapes = {name: like.shape for name, like in model.state_dict().items()}
    if config.tie_word_embeddings:
        del shapes["lm_head.weight"]
    for name, shape in shapes.items():  # a file each, since together they may not fit in memory
        tensor = torch.ones(shape, dtype=torch.float16)
        for piece in tensor.split(4096) if tensor.ndim > 1 else ():
            piece.copy_(torch.randn(piece.shape) * config.initializer_range)
        save_file({name: tensor}, folder / f"model-{name}.safetensors")
    config.save_pretrained(folder)


def convert(model: str, source: Path, target: Path) -> None:
    """`source` is llama.cpp's. Its converter wants a tokenizer, so that one step is replaced."""
    sys.path[:0] = str(source), str(source / "gguf-py")
    import gguf
    from conversion import get_model_class

    vocabulary, config = SHAPES[model]
    fields = gguf.GGUFReader(source / "models" / f"ggml-vocab-{vocabulary}.gguf").fields
    keys = {name: field.contents() for name, field in fields.items() if "tokenizer.ggml" in name}
    for index in range(len(keys["tokenizer.ggml.tokens"]), config.vocab_size):
        keys["tokenizer.ggml.tokens"].append(f"[PAD{index}]")
        keys["tokenizer.ggml.token_type"].append(int(gguf.TokenType.UNUSED))

    def set_vocab() -> None:
        converter.gguf_writer.add_chat_template(TEMPLATE)
        for name, value in keys.items():
            converter.gguf_writer.add_key_value(name, value, *fields[name].types)

    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        save_checkpoint(config, Path(folder))
        counted = {"model": {"vocab": keys["tokenizer.ggml.tokens"]}, "added_tokens": []}
        Path(folder, "tokenizer.json").write_text(json.dumps(counted))  # Gemma's only counts them
        kind = get_model_class(config.architectures[0])
        kind.no_mtp = True
        converter = kind(Path(folder), gguf.LlamaFileType.MOSTLY_F16, target)
        converter.set_vocab = set_vocab
        converter.write()


if __name__ == "__main__":
    convert(sys.argv[1], *map(Path, sys.argv[2:]))
