"""An engine for a user's own torch module and SentencePiece file."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from beamchat.chat.engine.engine import Engine
from beamchat.chat.engine.prefix import CacheSpec
from beamchat.chat.errors import UsageError
from beamchat.chat.options.declarations import ModelOptions
from beamchat.chat.prompt.prompter import Prompter
from beamchat.models.checkpoint.folder import FolderCheckpoint
from beamchat.models.custom import CustomCache, CustomModel
from beamchat.models.tokenizer import Tokenizer

_PROMPT_OPTIONS = ("system", "chat_template", "template_var", "template_var_optional", "date")
_INSTEAD = {
    "model": "Chatbot.load(model) loads a checkpoint",
    "backend": "it runs on torch",
    "device": "move it with module.to(device)",
    "threads": "call torch.set_num_threads",
    "quantize": "quantise it first",
    "kv_budget": "its init_cache decides what is held",
    "prefix_cache_mb": "it reads each prompt afresh",
}


class FreshCaches:
    """Gives each search a new cache from the module."""

    chunk: int | None = None  # the module takes a prompt whole
    token_bytes = 0

    def __init__(self, model: CustomModel) -> None:
        self._model = model

    def check(self, spec: CacheSpec) -> None:
        """The module has no budget."""

    def acquire(self, spec: CacheSpec, in_use: Sequence[CustomCache]) -> CustomCache:
        return self._model.init_cache(spec.rows, len(spec.prompt) + spec.new_tokens)

    def release(self, cache: CustomCache, spec: CacheSpec, *, whole: bool) -> None:
        """Nothing is kept."""


def custom_engine(module: object, tokenizer_file: Path, given: Mapping[str, object]) -> Engine:
    began = time.perf_counter()
    options = ModelOptions.of(given)
    tokenizer = Tokenizer.load(tokenizer_file)
    folder = (
        FolderCheckpoint(str(tokenizer_file), tokenizer_file) if tokenizer_file.is_dir() else None
    )
    prompter = Prompter.of(tokenizer, folder, options)
    model = CustomModel(module, tokenizer.size)

    already_so = {
        "backend": ("auto", "torch"),
        "device": ("auto", model.device.type),
        "prefix_cache_mb": (0,),
    }
    for name in given:
        value = getattr(options, name)
        if name not in _PROMPT_OPTIONS and value not in (None, *already_so.get(name, ())):
            instead = _INSTEAD.get(name, "leave it out")
            raise UsageError(f"{name}={value!r} doesn't apply to your own module: {instead}.")
    return Engine(
        name=type(module).__name__,
        backend=f"torch-{model.device.type}",
        options=options,
        prompter=prompter,
        model=model,
        caches=FreshCaches(model),
        load_s=time.perf_counter() - began,
    )
