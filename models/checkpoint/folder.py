"""A checkpoint as transformers saves it: config.json, a tokenizer and weights, in a folder."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from beamchat.models.checkpoint.base import (
    DEFAULT_TEMPLATE,
    MAX_TEMPLATE_LENGTH,
    Checkpoint,
    TemplateSource,
    WeightTypes,
    samples,
    token_ids,
)
from beamchat.models.errors import ModelError
from beamchat.models.files import read_model_json

if TYPE_CHECKING:
    from beamchat.models.checkpoint.tensors import Tensors
    from beamchat.models.config import ModelConfig
    from beamchat.models.tokenizer import Tokenizer

# A checkpoint's weights are the first of these that it has, or the shards that an index names.
WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


class FolderCheckpoint(Checkpoint):
    def weight_files(self) -> list[Path]:
        return listed_weights(self.path)

    def config(self) -> "ModelConfig":
        from beamchat.models.config import ModelConfig

        return ModelConfig.read(self.path)

    def weight_types(self) -> WeightTypes | None:
        """gpt-oss comes with its experts in MXFP4, and the rest in 16 bits."""
        stated = read_model_json(self.path / "config.json").get("quantization_config")
        if not isinstance(stated, dict) or stated.get("quant_method") != "mxfp4":
            return None
        config = self.config()
        experts = sum(
            rows * width for name, rows, width in config.matrices() if ".experts." in name
        )
        sizes = {"MXFP4": experts * 17 // 32, "BF16": 2 * (config.parameters - experts)}
        return WeightTypes("MXFP4", True, sizes)

    def tensors(self) -> "Tensors":
        from beamchat.models.checkpoint.tensors import Tensors

        return Tensors(self._required_weights())

    def tokenizer(self, cache: Path | None = None) -> "Tokenizer":
        from beamchat.models.tokenizer import Tokenizer

        return Tokenizer.load(self.path, cache)

    def templates(self) -> dict[str, TemplateSource]:
        config = "tokenizer_config.json"
        if not (listed := _listed_templates(self.path / config)):  # Mistral Small 3.1's is apart
            listed = _listed_templates(self.path / (config := "chat_template.json"))
        templates = {
            name: TemplateSource(config if name == DEFAULT_TEMPLATE else name, text)
            for name, text in listed.items()
        }
        if (file := self.path / "chat_template.jinja").exists():
            try:
                templates[DEFAULT_TEMPLATE] = TemplateSource(file.name, file.read_text("utf-8-sig"))
            except (OSError, ValueError) as error:
                raise ModelError(f"Can't read {file}: {error}.") from error
        return templates

    def end_ids(self) -> set[int]:
        config = read_model_json(self.path / "config.json")
        generation = read_model_json(self.path / "generation_config.json")
        sections = (config, config.get("text_config"), generation)
        return token_ids(part.get("eos_token_id") for part in sections if isinstance(part, dict))

    def suppressed_ids(self) -> set[int]:
        generation = read_model_json(self.path / "generation_config.json")
        return token_ids([generation.get("suppress_tokens")])

    def architecture_bytes(self) -> bytes:
        return (self.path / "config.json").read_bytes()

    def identity(self) -> Iterator[bytes]:
        described = ("config.json", "generation_config.json", "tokenizer*", "chat_template.jinja")
        files = [file for name in described for file in sorted(self.path.glob(name))]
        if not any(file.name in ("tokenizer.model", "tokenizer.json") for file in files):
            files += [self.path / "vocab.json", self.path / "merges.txt"]
        for file in filter(Path.is_file, files + self._required_weights()):
            yield from samples(file)

    def _required_weights(self) -> list[Path]:
        files = self.weight_files()
        if not files:
            raise ModelError(f"{self.name} has no weights: expected model.safetensors.")
        for file in files:
            if not file.is_file():
                raise ModelError(f"{file} is missing. Download or copy the model again.")
        return files


def listed_weights(folder: Path) -> list[Path]:
    """The weight files that a folder should have, going by what is in it now."""
    first = next((folder / file for file in WEIGHT_FILES if (folder / file).exists()), None)
    if first is None or first.suffix != ".json":
        return [first] if first else []
    shards = read_model_json(first).get("weight_map")
    if not isinstance(shards, dict) or any(Path(str(s)).name != s for s in shards.values()):
        raise ModelError(f"{first} should map each tensor to a file beside it.")
    return [folder / shard for shard in sorted(set(shards.values()))]


def require_config(name: str, files: list[str]) -> None:
    if "config.json" not in files:
        raise ModelError(f"{name} has no config.json, so it is not a checkpoint that we can read.")


def _listed_templates(file: Path) -> dict[str, str]:
    """The templates in a JSON file, by name."""
    entry = read_model_json(file).get("chat_template") or {}
    try:
        if isinstance(entry, list):
            entry = {item["name"]: item["template"] for item in entry}
        templates = {DEFAULT_TEMPLATE: entry} if isinstance(entry, str) else dict(entry)
        longest = max((len(name + source) for name, source in templates.items()), default=0)
    except (KeyError, TypeError, ValueError) as error:
        raise ModelError(
            f"The chat_template in {file} is neither text nor a named list."
        ) from error
    if longest > MAX_TEMPLATE_LENGTH:
        raise ModelError(f"The chat_template in {file} is over {MAX_TEMPLATE_LENGTH:,} characters.")
    return templates
