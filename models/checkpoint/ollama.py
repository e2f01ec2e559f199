"""The models that Ollama has pulled, read where they lie.

Its store has a file `manifests/HOST/NAMESPACE/MODEL/TAG` for each, whose layers name files in
`blobs/`. Since 0.40 it is a link under `manifests-v2/`, and may list a manifest for each runner.
"""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from beamchat.models.checkpoint.base import DEFAULT_TEMPLATE, TemplateSource
from beamchat.models.checkpoint.gguf import GgufCheckpoint
from beamchat.models.checkpoint.ollama_templates import family_template
from beamchat.models.errors import ModelError
from beamchat.models.files import read_model_json, user_path

PREFIX = "ollama:"

_STORES = ("~/.ollama/models", "/usr/share/ollama/.ollama/models")  # a user's, the Linux service's
_LAYER_TYPE = "application/vnd.ollama.image."


class OllamaCheckpoint(GgufCheckpoint):
    def __init__(self, name: str, manifest: Path) -> None:
        blobs = _blobs(manifest)
        if "model" not in blobs and "tensor" in blobs:
            raise ModelError(
                f"Ollama has {name} as safetensors for its MLX runner, which is not supported. "
                "Pull a tag that is GGUF, such as one with q4_K_M in its name."
            )
        if "model" not in blobs:
            raise ModelError(f"{name} has no GGUF file in Ollama's store; it may be a cloud model.")
        if "adapter" in blobs:
            raise ModelError(f"{name} has a LoRA adapter, which is not supported.")
        if not blobs["model"].is_file():
            raise ModelError(f"{blobs['model']}, the weights of {name}, is missing. Pull it again.")
        super().__init__(name, blobs["model"], locator=name)
        self._go_template = blobs.get("template")

    def templates(self) -> dict[str, TemplateSource]:
        return super().templates() or self._family_templates

    def identity(self) -> Iterator[bytes]:
        yield from super().identity()
        # Batches were begun on [INST] models before those had a template, and must go on.
        yield from (jinja.encode() for name, jinja in self.templates().values() if name != "inst")

    @cached_property
    def _family_templates(self) -> dict[str, TemplateSource]:
        go = b""
        with suppress(OSError):
            go = self._go_template.read_bytes() if self._go_template else b""
        found = family_template(go, self.metadata)
        return {DEFAULT_TEMPLATE: found} if found else {}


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
    usual = _STORES if sys.platform == "linux" else _STORES[:1]
    return [user_path(store) for store in ([chosen] if chosen else usual)]


def _manifests() -> Iterator[tuple[str, Path]]:
    for store in reversed(_stores()):  # so that in a dict the first store wins, and in it v2
        with suppress(OSError):  # the service's may be closed to this user
            for layout in ("manifests", "manifests-v2"):
                for file in filter(Path.exists, sorted(store.glob(f"{layout}/*/*/*/[!.]*"))):
                    yield _short_name(f"{'/'.join(file.parts[-4:-1])}:{file.name}"), file


def _short_name(name: str) -> str:
    return re.sub(r"^(registry\.ollama\.ai/|ollama\.com/)?(library/)?|:latest$", "", name)


def _blobs(manifest: Path) -> dict[str, Path]:
    """Each layer's file, by its kind: model, template, and so on."""

    def blob(entry: dict[str, Any]) -> Path:
        if not re.fullmatch(r"sha256:\w+", digest := entry["digest"]):
            raise ValueError(digest)
        return manifest.parents[4] / "blobs" / str(digest).replace(":", "-")

    try:
        content = read_model_json(manifest)
        # Only some of a list's manifests are pulled. Ollama too prefers llama.cpp's own format.
        if pulled := [entry for entry in content.get("manifests") or () if blob(entry).exists()]:
            best = max(pulled, key=lambda e: (e.get("format") == "gguf", e.get("runner") != "ggml"))
            content = read_model_json(blob(best))
        elif content.get("manifests"):
            raise ModelError(f"The manifests that {manifest} lists are missing. Pull it again.")
        layers = content.get("layers") or ()
        return {layer["mediaType"].removeprefix(_LAYER_TYPE): blob(layer) for layer in layers}
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ModelError(f"{manifest} is not a manifest of Ollama's. Pull it again.") from error
