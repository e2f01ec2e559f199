"""From model options to a prompter or an engine, importing no more than each needs."""

import hashlib
import time

from beamchat.chat.engine.engine import Engine
from beamchat.chat.engine.prefix import PrefixStore
from beamchat.chat.engine.prompt_file import PromptFiles
from beamchat.chat.errors import Notify, UsageError
from beamchat.chat.home import cache_folder
from beamchat.chat.options.declarations import ModelOptions
from beamchat.chat.prompt.prompter import Prompter
from beamchat.models.checkpoint.base import Checkpoint
from beamchat.models.checkpoint.find import find_checkpoint
from beamchat.models.kernels.choice import Backend, choose_backend
from beamchat.models.quantize import QuantizedTensors
from beamchat.models.transformer import Transformer


def load_prompter(options: ModelOptions, checkpoint: Checkpoint | None = None) -> Prompter:
    checkpoint = checkpoint or find_checkpoint(options.model)
    tokenizer = checkpoint.tokenizer(cache_folder() / "vocabularies")
    return Prompter(tokenizer, checkpoint, options.chat_template, options.template_var)


def load_backend(options: ModelOptions, notify: Notify) -> Backend:
    """int8 has native kernels only, so asking for it asks for them."""
    backend = "native" if options.quantize and options.backend == "auto" else options.backend
    if backend == "native" and options.device not in ("auto", "cpu"):
        flag = "--quantize" if options.quantize else "--backend native"
        raise UsageError(f"{flag} runs on the CPU, not on --device {options.device}.")
    if options.quantize and backend == "torch":
        raise UsageError("--quantize needs the native backend, not --backend torch.")
    return choose_backend(backend, options.device, options.threads, notify)


def load_engine(options: ModelOptions, notify: Notify) -> Engine:
    began = time.perf_counter()
    # All that can be refused is refused before the weights are downloaded.
    backend = load_backend(options, notify)
    checkpoint = find_checkpoint(options.model)
    config = checkpoint.config()
    prompter = load_prompter(options, checkpoint)

    weights = checkpoint.tensors()
    if options.quantize:
        weights = QuantizedTensors(weights, cache_folder() / "int8")
    model = Transformer(config, weights, backend.kernels(config.dtype))
    if isinstance(weights, QuantizedTensors):
        weights.save(notify)
    identity = checkpoint.architecture_bytes()
    identity += f"{weights.fingerprint()} {backend.name}".encode()
    return Engine(
        name=checkpoint.name,
        backend=backend.name,
        options=options,
        prompter=prompter,
        model=model,
        caches=PrefixStore(model, options.prefix_cache_mb << 20, options.kv_budget),
        prompt_files=PromptFiles(model, hashlib.sha256(identity).hexdigest()),
        load_s=time.perf_counter() - began,
    )
