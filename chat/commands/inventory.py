"""`beamchat info` and `beamchat models`: what a model needs, without loading its weights."""

import math
from collections.abc import Iterator
from typing import Any

from beamchat.chat.commands.generate import print_json
from beamchat.chat.display.messages import notice, printable
from beamchat.chat.engine.loading import load_backend, load_prompter
from beamchat.chat.errors import ModelError
from beamchat.chat.home import config_file
from beamchat.chat.options.declarations import ModelOptions
from beamchat.models.checkpoint.find import ALIASES, find_checkpoint
from beamchat.models.checkpoint.folder import listed_weights
from beamchat.models.checkpoint.hub import cached_checkpoints
from beamchat.models.quantize import GROUP

_BYTES = {"float32": 4, "float16": 2, "bfloat16": 2, "int8": 1 + 4 / GROUP}


def show_info(options: ModelOptions, as_json: bool) -> None:
    backend = load_backend(options, notice)
    checkpoint = find_checkpoint(options.model)
    config = checkpoint.config()
    prompter = load_prompter(options, checkpoint)
    working = backend.precision(config.dtype)
    precision = options.quantize or (config.dtype if backend.instruction_set else working)
    weights = round(config.parameters * _BYTES[precision])
    per_token = round(math.prod(config.cache_shape(1)) * _BYTES[working])
    most_tokens = options.kv_budget or config.max_position_embeddings
    facts = {
        "model": checkpoint.name,
        "folder": str(checkpoint.path),
        "architecture": config.model_type,
        "parameters": config.parameters,
        "precision": precision,
        "vocabulary": config.vocab_size,
        "context": config.max_position_embeddings,
        "chat_template": prompter.name,
        "backend": backend.name,
        "threads": backend.threads,
        "config_file": str(config_file()),
    }
    if as_json:
        full = per_token * most_tokens
        memory = {"weights_bytes": weights, "kv_bytes_per_token": per_token, "kv_bytes_full": full}
        print_json(facts | {"memory": memory})
        return
    facts["memory"] = (
        f"{_size(weights)} of weights, and {_size(per_token * 1000)} for each 1,000 tokens "
        f"({_size(per_token * most_tokens)} at {most_tokens:,})"
    )
    for name, value in facts.items():
        shown = f"{value:,}" if isinstance(value, int) else printable(str(value))
        print(f"{name.replace('_', ' '):<14} {shown}")


def show_models(as_json: bool) -> None:
    sizes = dict(_downloaded())
    alias_of = {repo: alias for alias, repo in ALIASES.items()}
    rows: list[dict[str, Any]] = [
        {"alias": alias_of.get(repo), "model": repo, "size_bytes": sizes.get(repo)}
        for repo in alias_of | sizes
    ]
    if as_json:
        print_json(rows)
        return
    width = max(len(row["model"]) for row in rows)
    for row in rows:
        size = _size(row["size_bytes"]) if row["size_bytes"] else "not downloaded"
        default = "  (default)" if row["alias"] == ModelOptions.model else ""
        print(f"{row['alias'] or '':<5} {printable(row['model']):<{width}}  {size}{default}")


def _downloaded() -> Iterator[tuple[str, int]]:
    for checkpoint in cached_checkpoints():
        try:
            checkpoint.config()
            size = sum(file.stat().st_size for file in listed_weights(checkpoint.path))
        except (ModelError, OSError):
            continue
        if size:
            yield checkpoint.name, size


def _size(count: int) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.3g} MB"
