"""The models that Ollama has pulled, read where they lie.

Its store has a file `manifests/HOST/NAMESPACE/MODEL/TAG` for each, whose layers name files in
`blobs/`.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from beamchat.models.checkpoint.base import DEFAULT_TEMPLATE, TemplateSource
from beamchat.models.checkpoint.gguf import GgufCheckpoint
from beamchat.models.errors import ModelError
from beamchat.models.files import read_model_json, user_path

PREFIX = "ollama:"

_STORES = ("~/.ollama/models", "/usr/share/ollama/.ollama/models")  # a user's, the Linux service's
_LAYER_TYPE = "application/vnd.ollama.image."


_JINJA = """
{%- if turn.with_bos %}{{ bos_token }}{% endif %}
{%- set folded = not turn.has_system and messages[0].role == "system" and messages[1:] %}
{%- for message in (messages[1:] if folded else messages) %}
    {{- turn.before_role + (turn.assistant if message.role == "assistant" else message.role) }}
    {{- turn.after_role }}
    {%- if folded and loop.first %}{{ messages[0].content + "\\n\\n" }}{% endif %}
    {{- message.content + turn.end }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- turn.before_role + turn.assistant + turn.after_role }}
{%- endif %}"""


class TurnFormat(NamedTuple):
    """How a family writes a turn of a chat."""

    marker: str  # that tells it from the formats listed after it
    before_role: str
    after_role: str
    end: str
    assistant: str = "assistant"
    has_system: bool = True  # if not, a system message leads the first turn

    def jinja(self, with_bos: bool) -> str:
        return f"{{% set turn = {self._asdict() | {'with_bos': with_bos}} %}}{_JINJA}"


# ChatML comes early, because fine-tunes add its markers to their family's vocabulary.
_FORMATS = {
    "phi4": TurnFormat("<|im_sep|>", "<|im_start|>", "<|im_sep|>", "<|im_end|>"),
    "chatml": TurnFormat("<|im_start|>", "<|im_start|>", "\n", "<|im_end|>\n"),
    "llama3": TurnFormat(
        "<|eot_id|>", "<|start_header_id|>", "<|end_header_id|>\n\n", "<|eot_id|>"
    ),
    "gemma": TurnFormat(
        "<end_of_turn>", "<start_of_turn>", "\n", "<end_of_turn>\n", "model", False
    ),
    "granite": TurnFormat(
        "<|end_of_role|>", "<|start_of_role|>", "<|end_of_role|>", "<|end_of_text|>\n"
    ),
    "phi3": TurnFormat("<|end|>", "<|", "|>\n", "<|end|>\n"),
}


class OllamaCheckpoint(GgufCheckpoint):
    def __init__(self, name: str, manifest: Path) -> None:
        blobs = _blobs(manifest)
        if "model" not in blobs:
            raise ModelError(f"{name} has no GGUF file in Ollama's store; it may be a cloud model.")
        if "adapter" in blobs:
            raise ModelError(f"{name} has a LoRA adapter, which is not supported.")
        if not blobs["model"].is_file():
            raise ModelError(f"{blobs['model']}, the weights of {name}, is missing. Pull it again.")
        super().__init__(name, blobs["model"], locator=name)
        self._go_template = blobs.get("template")

    def templates(self) -> dict[str, TemplateSource]:
        return super().templates() or dict(self._family_template())

    def identity(self) -> Iterator[bytes]:
        yield from super().identity()
        yield from (template.jinja.encode() for template in self.templates().values())

    def _family_template(self) -> Iterator[tuple[str, TemplateSource]]:
        """Ollama's own template is in Go's language. Its markers, or where it has none of its own
        those of the vocabulary, say which family's it is."""
        tokens = evidence = self.metadata.encoded.get("tokenizer.ggml.tokens", b"")
        with suppress(OSError):
            go = self._go_template.read_bytes() if self._go_template else b""
            evidence = go if re.sub(rb"(?s)\{\{.*?\}\}|\s", b"", go) else tokens
        for name, format in _FORMATS.items():
            if all(format.marker.encode() in text for text in (evidence, tokens)):
                with_bos = self.metadata.get("tokenizer.ggml.add_bos_token", name == "llama3")
                yield DEFAULT_TEMPLATE, TemplateSource(name, format.jinja(bool(with_bos)))
                return


def open_ollama(name: str) -> OllamaCheckpoint:
    """`name` is ollama:[[HOST/]NAMESPACE/]MODEL[:TAG], in any case, as Ollama takes it."""
    wanted, pulled = _short_name(name.removeprefix(PREFIX)), dict(_manifests())
    for found, manifest in pulled.items():
        if found.lower() == wanted.lower():
            return OllamaCheckpoint(PREFIX + found, manifest)
    others = f" It has {', '.join(pulled)}." if pulled else ""
    raise ModelError(
        f"Ollama has no model {wanted!r} in {' or '.join(map(str, _stores()))}.{others}\n"
        "Run `ollama pull` first, or set OLLAMA_MODELS to its folder."
    )


def ollama_checkpoints() -> Iterator[OllamaCheckpoint]:
    for name, manifest in dict(_manifests()).items():
        with suppress(ModelError):
            yield OllamaCheckpoint(PREFIX + name, manifest)


def _stores() -> list[Path]:
    chosen = os.environ.get("OLLAMA_MODELS")
    return [user_path(store) for store in ([chosen] if chosen else _STORES)]


def _manifests() -> Iterator[tuple[str, Path]]:
    for store in reversed(_stores()):  # so that in a dict the first store wins
        with suppress(OSError):  # the service's may be closed to this user
            for manifest in sorted(store.glob("manifests/*/*/*/[!.]*")):
                yield _short_name(f"{'/'.join(manifest.parts[-4:-1])}:{manifest.name}"), manifest


def _short_name(name: str) -> str:
    name = name.removeprefix("registry.ollama.ai/").removeprefix("library/")
    return name.removesuffix(":latest")


def _blobs(manifest: Path) -> dict[str, Path]:
    """Each layer's file, by its kind: model, template, and so on."""
    blobs = {}
    try:
        for layer in read_model_json(manifest).get("layers") or ():
            if not re.fullmatch(r"sha256:\w+", layer["digest"]):
                raise ValueError(layer["digest"])
            kind = layer["mediaType"].removeprefix(_LAYER_TYPE)
            blobs[kind] = manifest.parents[4] / "blobs" / layer["digest"].replace(":", "-")
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ModelError(f"{manifest} is not a manifest of Ollama's. Pull it again.") from error
    return blobs
