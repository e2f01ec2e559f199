"""Our transformer beside transformers' own, on the same checkpoint."""

import numpy as np

from beamchat.models.checkpoint.find import find_checkpoint
from beamchat.models.config import ModelConfig
from beamchat.models.kernels import _native
from beamchat.models.kernels.choice import Backend
from beamchat.models.transformer import Transformer

# Each instruction set that this CPU runs, and torch.
KERNELS = [*_native.instruction_sets(), "torch"]


def load_transformer(folder, kernels=KERNELS[0]):
    config = ModelConfig.read(folder)
    backend = Backend("cpu", None if kernels == "torch" else kernels, threads=2)
    weights = find_checkpoint(str(folder)).tensors()
    return Transformer(config, weights, backend.kernels(config.dtype))


def load_oracle(folder):
    import torch
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )


def oracle_logits(oracle, ids):
    """[len(ids), vocabulary], with no cache."""
    import torch

    with torch.no_grad():
        return oracle(torch.tensor([list(ids)]), use_cache=False).logits[0].numpy()


def random_ids(count, seed=0):
    """Ordinary tokens of the tiny checkpoints."""
    return np.random.default_rng(seed).integers(5, 400, count).tolist()


def outcome(result):
    """What must be the same however a result was reached."""
    return [(a.token_ids, a.logprob, a.score, a.finish_reason) for a in result.answers]


def log_softmax(logits):
    return logits - np.logaddexp.reduce(logits.astype(float), axis=-1, keepdims=True)
