"""From model options to a prompter or an engine, importing no more than each needs."""

import hashlib
import time
from collections.abc import Callable

from beamchat.chat.engine import Engine
from beamchat.chat.errors import UsageError
from beamchat.chat.home import cache_folder
from beamchat.chat.options import ModelOptions
from beamchat.chat.prefix import PrefixStore
from beamchat.chat.prompt import Prompter
from beamchat.chat.prompt_file import PromptFiles
from beamchat.models.config import ModelConfig
from beamchat.models.hub import Checkpoint, find_checkpoint
from beamchat.models.kernels.choice import Backend, choose_backend
from beamchat.models.quantize import QuantizedWeights
from beamchat.models.tokenizer import Tokenizer
from beamchat.models.transformer import Transformer
from beamchat.models.weights import Weights

Notify = Callable[[str], None]


def load_prompter(options: ModelOptions, checkpoint: Checkpoint | None = None) -> Prompter:
    folder = (checkpoint or find_checkpoint(options.model)).folder
    tokenizer = Tokenizer.load(folder, cache_folder() / "vocabularies")
    return Prompter(tokenizer, folder, options.chat_template, options.template_var)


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
    config = ModelConfig.read(checkpoint.folder)
    prompter = load_prompter(options, checkpoint)

    weights = Weights(checkpoint.weight_files())
    if options.quantize:
        weights = QuantizedWeights(weights, cache_folder() / "int8")
    model = Transformer(config, weights, backend.kernels(config.dtype))
    if isinstance(weights, QuantizedWeights):
        weights.save(notify)
    identity = (checkpoint.folder / "config.json").read_bytes()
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
