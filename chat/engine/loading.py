"""From model options to a prompter or an engine, importing no more than each needs."""

import hashlib
import time
from functools import partial

from beamchat.chat.engine.engine import Engine
from beamchat.chat.engine.prefix import PrefixStore
from beamchat.chat.engine.prompt_file import PromptFiles
from beamchat.chat.engine.tasks import Tasks
from beamchat.chat.errors import Notify, UsageError
from beamchat.chat.home import cache_folder
from beamchat.chat.options.declarations import ModelOptions
from beamchat.chat.prompt.prompter import Prompter
from beamchat.models.checkpoint.base import Checkpoint
from beamchat.models.checkpoint.find import find_checkpoint
from beamchat.models.config import ModelConfig
from beamchat.models.kernels.choice import Backend, choose_backend
from beamchat.models.quantize import int4, int8
from beamchat.models.quantize.tensors import Int4Tensors, Int8Tensors, QuantizedTensors
from beamchat.models.transformer import Transformer

BYTES_PER_VALUE = {"float32": 4, "float16": 2, "bfloat16": 2, "int8": 1 + 4 / int8.GROUP}


def load_prompter(options: ModelOptions, checkpoint: Checkpoint | None = None) -> Prompter:
    checkpoint = checkpoint or find_checkpoint(options.model)
    tokenizer = checkpoint.tokenizer(cache_folder() / "vocabularies")
    return Prompter.of(tokenizer, checkpoint, options)


def load_tasks(options: ModelOptions) -> Tasks:
    """Enough to tell whether a prompt fits, without the weights."""
    checkpoint = find_checkpoint(options.model)
    context = None if options.kv_budget else checkpoint.config().max_position_embeddings
    return Tasks(load_prompter(options, checkpoint), options.system, context)


def open_model(options: ModelOptions, notify: Notify) -> tuple[Checkpoint, Backend]:
    """Only the native kernels gain from quantising, so asking for it asks for them."""
    backend = "native" if options.quantize and options.backend == "auto" else options.backend
    if backend == "native" and options.device not in ("auto", "cpu"):
        flag = "--quantize" if options.quantize else "--backend native"
        raise UsageError(f"{flag} runs on the CPU, not on --device {options.device}.")
    if options.quantize and backend == "torch":
        raise UsageError("--quantize needs the native backend, not --backend torch.")
    choose = partial(choose_backend, backend, options.device, options.threads)
    choose(lambda _: None, quantized=True)  # one that is not there is refused before a download
    checkpoint = find_checkpoint(options.model)
    return checkpoint, choose(notify, quantized=has_blocks(options, checkpoint))


def has_blocks(options: ModelOptions, checkpoint: Checkpoint) -> bool:
    """Whether the weights come to the kernels in block formats."""
    stored = checkpoint.weight_types()
    return options.quantize == "int4" or bool(stored and stored.quantized)


def weight_memory(
    options: ModelOptions, backend: Backend, checkpoint: Checkpoint, config: ModelConfig
) -> tuple[str, int]:
    """The precision that the weights are held in, and their bytes."""
    stored = checkpoint.weight_types()
    if stored and stored.quantized and options.quantize:
        raise UsageError(
            f"{checkpoint.name} is already quantised, as {stored.name}. Drop --quantize."
        )
    if stored and backend.instruction_set and not options.quantize:
        return stored.name, sum(stored.bytes_by_type.values())
    if options.quantize == "int4":
        return "int4", int4.weight_bytes(config)
    unquantized = config.dtype if backend.instruction_set else backend.precision(config.dtype)
    precision = options.quantize or unquantized
    return precision, round(config.parameters * BYTES_PER_VALUE[precision])


def load_engine(options: ModelOptions, notify: Notify) -> Engine:
    began = time.perf_counter()
    # A model that can't be run is refused before its weights are downloaded.
    checkpoint, backend = open_model(options, notify)
    config = checkpoint.config()
    precision, size = weight_memory(options, backend, checkpoint, config)
    prompter = load_prompter(options, checkpoint)
    for notice in prompter.notices:
        notify(notice)
    if (stored := checkpoint.weight_types()) and stored.quantized and precision != stored.name:
        on_disk = sum(stored.bytes_by_type.values())
        notify(
            f"torch widens these {stored.name} weights to {precision}: {size / 1e6:,.0f} MB "
            f"instead of {on_disk / 1e6:,.0f}. --backend native keeps them as they are."
        )

    weights = checkpoint.tensors()
    if options.quantize == "int8":
        weights = Int8Tensors(weights, cache_folder(), notify)
    elif options.quantize == "int4":
        weights = Int4Tensors(weights, cache_folder(), notify, config, backend, prompter.raw)
    kernels = backend.kernels(config.dtype, blocks=has_blocks(options, checkpoint))
    model = Transformer(config, weights, kernels)
    if isinstance(weights, QuantizedTensors):
        weights.save()
    identity = checkpoint.architecture_bytes()
    identity += f"{weights.fingerprint()} {backend.arithmetic}".encode()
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
