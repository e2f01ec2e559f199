"""A checkpoint as llama.cpp writes it: everything in one GGUF file, or in its numbered parts."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from beamchat.models.checkpoint.base import (
    DEFAULT_TEMPLATE,
    Checkpoint,
    TemplateSource,
    WeightTypes,
    samples,
    token_ids,
)
from beamchat.models.checkpoint.gguf_header import GgufHeader, Metadata, damaged, read_header
from beamchat.models.errors import ModelError

if TYPE_CHECKING:
    from beamchat.models.checkpoint.gguf_tensors import GgufTensors
    from beamchat.models.config import ModelConfig
    from beamchat.models.tokenizer import Tokenizer

_PART = re.compile(r"-(\d{5})-of-(\d{5})(?=\.gguf$)", re.IGNORECASE)
_MAX_DEPTH = 4  # publisher/model/quantisation/file
_TEMPLATE_KEY = "tokenizer.chat_template"
_END_KEYS = ("eos_token_id", "eot_token_id", "eom_token_id", "eos_token_ids")
_FLOAT_NAMES = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}
# What llama-quantize calls each mixture of types, by general.file_type.
# fmt: off
_MIXTURES = {
    2: "Q4_0", 3: "Q4_1", 7: "Q8_0", 8: "Q5_0", 9: "Q5_1", 10: "Q2_K", 11: "Q3_K_S", 12: "Q3_K_M",
    13: "Q3_K_L", 14: "Q4_K_S", 15: "Q4_K_M", 16: "Q5_K_S", 17: "Q5_K_M", 18: "Q6_K", 21: "Q2_K_S",
    25: "IQ4_NL", 30: "IQ4_XS",
}
# fmt: on


class GgufCheckpoint(Checkpoint):
    """Its path is the file, or the first part."""

    # The converter keeps one end token of those that a checkpoint lists. These are the others.
    end_markers = (
        *("<|endoftext|>", "<|end_of_text|>", "<|eom_id|>", "</s>", "<eos>"),
        *("<|call|>", "<|tool_response>"),
    )
    chats_need_bos = True  # llama.cpp adds it, so exporters take it out of the template

    @property
    def metadata(self) -> Metadata:
        return self._header.metadata

    def weight_files(self) -> list[Path]:
        return [self.path.with_name(part) for part in parts(self.path.name)]

    def config(self) -> "ModelConfig":
        from beamchat.models.config import ModelConfig

        if self.metadata.get("general.type") == "adapter":
            raise ModelError(f"{self.name} is a LoRA adapter. Merge it into its model first.")
        keys = [key for key in self.metadata if not key.startswith("tokenizer.")]
        config = ModelConfig.from_gguf({key: self.metadata[key] for key in keys}, self.tensors())
        stored = self.weight_types()
        if stored.name != "float16" or config.model_type.startswith("gemma"):
            return config  # Gemma's activations outgrow float16
        return replace(config, dtype=stored.name)

    def tensors(self) -> "GgufTensors":
        return self._tensors

    def weight_types(self) -> WeightTypes:
        sizes = dict(self.tensors().bytes_by_type.most_common())
        commonest = next(iter(sizes), "F32")
        if sizes.keys() <= _FLOAT_NAMES.keys():
            return WeightTypes(_FLOAT_NAMES[commonest], False, sizes)
        return WeightTypes(_MIXTURES.get(self._number("general.file_type"), commonest), True, sizes)

    def tokenizer(self, cache: Path | None = None) -> "Tokenizer":
        from beamchat.models.tokenizer import Tokenizer

        described = self._encoded("tokenizer.ggml.", "general.architecture")
        return Tokenizer.from_gguf(self.path, self.metadata, described, cache)

    def templates(self) -> dict[str, TemplateSource]:
        templates = {}
        for key in self.metadata:
            if key == _TEMPLATE_KEY or key.startswith(f"{_TEMPLATE_KEY}."):
                if not isinstance(jinja := self.metadata[key], str):
                    raise damaged(self.path, f"{key!r} is not text")
                name = key[len(_TEMPLATE_KEY) + 1 :]
                templates[name or DEFAULT_TEMPLATE] = TemplateSource(name or key, jinja)
        return {name: source for name, source in templates.items() if source.jinja.strip()}

    def end_ids(self) -> set[int]:
        return token_ids(self.metadata.get(f"tokenizer.ggml.{key}") for key in _END_KEYS)

    def suppressed_ids(self) -> set[int]:
        return token_ids([self.metadata.get("tokenizer.ggml.suppress_tokens")])

    def architecture_bytes(self) -> bytes:
        return b"".join(self._encoded(f"{self.metadata.get('general.architecture')}."))

    def identity(self) -> Iterator[bytes]:
        yield from self._encoded("")
        for file in self.tensors().files:
            yield from samples(file)

    @cached_property
    def _header(self) -> GgufHeader:
        header = read_header(self.path)
        if header.metadata.get("split.no"):
            first = parts(self.path.name)[0]
            raise ModelError(
                f"{self.name} is a later part of a split model. Give the first"
                + (f", {first}." if first != self.path.name else ".")
            )
        return header

    @cached_property
    def _tensors(self) -> "GgufTensors":
        from beamchat.models.checkpoint.gguf_tensors import GgufTensors

        headers = {self.path: self._header}
        if (count := self._number("split.count")) > 1:
            headers |= self._later_parts(count)
            found = sum(len(header.tensors) for header in headers.values())
            if found != (stated := self._number("split.tensors.count")):
                raise damaged(self.path, f"its parts have {found} tensors instead of {stated}")
        return GgufTensors(headers)

    def _later_parts(self, count: int) -> Iterator[tuple[Path, GgufHeader]]:
        files = self.weight_files()
        if len(files) != count:
            raise ModelError(
                f"{self.name} is the first of {count} parts. To find the others, their names must "
                f"end as llama-gguf-split wrote them: -00001-of-{count:05}.gguf and so on."
            )
        for index, file in enumerate(files[1:], 1):
            if not file.exists():
                raise ModelError(f"{file} is missing. Download or copy all {count} parts.")
            header = read_header(file)
            if (header.metadata.get("split.no"), header.metadata.get("split.count")) != (
                index,
                count,
            ):
                raise damaged(file, f"it is not part {index + 1} of {count}")
            yield file, header

    def _number(self, key: str) -> int:
        value = self.metadata.get(key, 0)
        if not isinstance(value, int):
            raise damaged(self.path, f"{key} is not a whole number")
        return value

    def _encoded(self, *prefixes: str) -> Iterator[bytes]:
        """The keys that begin so, and their values as they are in the file."""
        for key, value in sorted(self.metadata.encoded.items()):
            if key.startswith(prefixes):
                yield from (key.encode(), value)


def parts(file: str) -> list[str]:
    """The names of all files of the model that `file` is, or is a part of."""
    part = _PART.search(file)
    count = int(part[2]) if part else 0
    return [_PART.sub(f"-{n:05}-of-{count:05}", file) for n in range(1, count + 1)] or [file]


def gguf_models(files: Iterable[str]) -> list[str]:
    """Those of `files` that `--model` could name: no later parts, and no image encoders."""
    return sorted(
        file
        for file in files
        if file.lower().endswith(".gguf")
        and "mmproj" not in file.lower()
        and file == parts(file)[0]
    )


def gguf_files(folder: Path) -> list[str]:
    """The GGUF models under a folder, which need not exist, relative to it."""
    # Not rglob, which passes over linked folders: that is how programs share their models.
    files = (file for depth in range(_MAX_DEPTH) for file in folder.glob("*/" * depth + "*"))
    return gguf_models(file.relative_to(folder).as_posix() for file in files)
