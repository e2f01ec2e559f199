"""`beamchat info` and `beamchat models`: what a model needs, without loading its weights."""

import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

from beamchat.chat.commands.generate import print_json
from beamchat.chat.display.messages import notice, printable, size_in_bytes
from beamchat.chat.engine.loading import (
    BYTES_PER_VALUE,
    has_blocks,
    load_prompter,
    open_model,
    weight_memory,
)
from beamchat.chat.errors import BeamchatError, ModelError
from beamchat.chat.home import config_file
from beamchat.chat.options.declarations import ModelOptions, split_model
from beamchat.chat.options.sources import standing_model
from beamchat.models.aliases import ALIAS_OF, ALIASES
from beamchat.models.checkpoint.find import other_programs_checkpoints
from beamchat.models.checkpoint.gguf import GgufCheckpoint
from beamchat.models.checkpoint.hub import cached_checkpoints


def show_info(options: ModelOptions, as_json: bool) -> None:
    checkpoint, backend = open_model(options, notice)
    config = checkpoint.config()
    prompter = load_prompter(options, checkpoint)
    working = backend.precision(config.dtype, blocks=has_blocks(options, checkpoint))
    precision, weights = weight_memory(options, backend, checkpoint, config)
    per_token = round(math.prod(config.cache_shape(1)) * BYTES_PER_VALUE[working])
    most_tokens = options.kv_budget or config.max_position_embeddings
    facts: dict[str, Any] = {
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
    if isinstance(checkpoint, GgufCheckpoint):
        types = checkpoint.weight_types().bytes_by_type
        listed = ", ".join(f"{size_in_bytes(size)} of {name}" for name, size in types.items())
        facts |= {"folder": str(checkpoint.path.parent), "file": str(checkpoint.path)}
        facts["stored_bytes" if as_json else "stored_as"] = types if as_json else listed
    if as_json:
        full = per_token * most_tokens
        memory = {"weights_bytes": weights, "kv_bytes_per_token": per_token, "kv_bytes_full": full}
        print_json(facts | {"memory": memory})
        return
    facts["memory"] = (
        f"{size_in_bytes(weights)} of weights, and {size_in_bytes(per_token * 1000)} for each "
        f"1,000 tokens ({size_in_bytes(per_token * most_tokens)} at {most_tokens:,})"
    )
    for name, value in facts.items():
        shown = f"{value:,}" if isinstance(value, int) else printable(str(value))
        print(f"{name.replace('_', ' '):<14} {shown}")


def show_models(as_json: bool) -> None:
    found = {repo: {"size_bytes": None} for repo in ALIAS_OF} | dict(downloaded())
    rows = [{"alias": ALIAS_OF.get(name), "model": name, **facts} for name, facts in found.items()]
    if as_json:
        print_json(rows)
        return
    alias_width, width = max(map(len, ALIASES)), max(map(len, found))
    default = None
    with suppress(BeamchatError):  # a damaged config is for the commands that need it to report
        default, _ = split_model(standing_model() or ModelOptions.model)
    for name, facts in found.items():
        alias = ALIAS_OF.get(name, "")
        size = size_in_bytes(facts["size_bytes"]) if facts["size_bytes"] else "not downloaded"
        remark = "  (default)" if default in (alias, name) else ""
        remark += "  (can't be run: `info` says why)" if "error" in facts else ""
        print(f"{alias:<{alias_width}}  {printable(name):<{width}}  {size}{remark}")


def downloaded() -> Iterator[tuple[str, dict[str, Any]]]:
    from beamchat.models.tokenizer.gguf import vocabulary_kind  # imports protobuf

    for checkpoint in chain(cached_checkpoints(), other_programs_checkpoints()):
        facts: dict[str, Any] = {}
        try:
            facts["size_bytes"] = sum(file.stat().st_size for file in checkpoint.weight_files())
            checkpoint.config()
            if isinstance(checkpoint, GgufCheckpoint):
                vocabulary_kind(checkpoint.path, checkpoint.metadata)
        except OSError:
            continue
        except ModelError as error:
            if not isinstance(checkpoint, GgufCheckpoint):  # the hub's cache has all sorts
                continue
            facts["error"] = str(error)
        if facts["size_bytes"]:
            yield checkpoint.name, facts
