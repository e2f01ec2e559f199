"""The models that are measured, and where the peers' environments and copies of them live."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from huggingface_hub import snapshot_download
from huggingface_hub.errors import LocalEntryNotFoundError

MODELS = {
    "135m": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "360m": "HuggingFaceTB/SmolLM2-360M-Instruct",
}
_CHECKPOINT_FILES = ["config.json", "generation_config.json", "*token*.json", "model.safetensors"]


@dataclass(frozen=True)
class Workspace:
    root: Path

    def environment(self, name: str) -> Path:
        return self.root / "environments" / name

    def program(self, environment: str, name: str = "python") -> Path:
        return self.environment(environment) / "bin" / name

    def converted(self, model: str, form: str) -> Path:
        return self.root / "models" / model / form


@dataclass(frozen=True)
class Shape:
    """The sizes of a Llama that decide how much it reads and computes."""

    layers: int
    hidden: int
    layer_weights: int
    head_weights: int

    @property
    def weights(self) -> int:
        """How many a decode step reads."""
        return self.layers * self.layer_weights + self.head_weights

    def prefill_operations(self, tokens: int) -> int:
        """Multiplications and additions, without attention's masked half or unneeded logits."""
        products = 2 * self.layer_weights * tokens
        attention = 2 * self.hidden * tokens**2
        return self.layers * (products + attention) + 2 * self.head_weights


@cache
def shape(model: str) -> Shape:
    config = json.loads((checkpoint(model) / "config.json").read_bytes())
    hidden = config["hidden_size"]
    keys = hidden * config["num_key_value_heads"] // config["num_attention_heads"]
    layer_weights = hidden * (2 * hidden + 2 * keys + 3 * config["intermediate_size"])
    return Shape(config["num_hidden_layers"], hidden, layer_weights, hidden * config["vocab_size"])


def checkpoint(model: str) -> Path:
    """The folder of a model's original files, downloaded if need be."""
    try:
        folder = snapshot_download(
            MODELS[model], allow_patterns=_CHECKPOINT_FILES, local_files_only=True
        )
    except LocalEntryNotFoundError:
        folder = snapshot_download(MODELS[model], allow_patterns=_CHECKPOINT_FILES)
    return Path(folder)
