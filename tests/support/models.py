"""Our transformer beside transformers' own, on the same checkpoint."""

import json

import numpy as np

from beamchat.models.checkpoint.find import find_checkpoint
from beamchat.models.kernels import _native
from beamchat.models.kernels.choice import Backend
from beamchat.models.tokenizer import Tokenizer
from beamchat.models.transformer import Transformer

# Each instruction set that this CPU runs, and torch.
KERNELS = [*_native.instruction_sets(), "torch"]


def load_transformer(folder, kernels=KERNELS[0], device="cpu"):
    checkpoint = find_checkpoint(str(folder))
    config = checkpoint.config()
    backend = Backend(device, None if kernels == "torch" else kernels, threads=2)
    weights = checkpoint.tensors()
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
        output = oracle(torch.tensor([list(ids)], device=oracle.device), use_cache=False)
    return output.logits[0].float().cpu().numpy()


def random_ids(count, seed=0):
    """Ordinary tokens of the tiny checkpoints."""
    return np.random.default_rng(seed).integers(5, 400, count).tolist()


def outcome(result):
    """What must be the same however a result was reached."""
    return [(a.token_ids, a.logprob, a.score, a.finish_reason) for a in result.answers]


def log_softmax(logits):
    return logits - np.logaddexp.reduce(logits.astype(float), axis=-1, keepdims=True)


def stepwise_logits(model, ids, prompt):
    """After the first `prompt` ids, which are read at once, and after each of the rest."""
    cache = model.init_cache(len(ids))
    logits = [model.prefill(ids[:prompt], cache).values]
    logits += [model.decode_step([[(token,)]], [cache])[0].values for token in ids[prompt:]]
    return np.concatenate(logits)


def assert_same_logits(model, oracle, prompt=20, steps=12, tolerance=1e-4):
    ids = random_ids(prompt + steps)
    ours, expected = stepwise_logits(model, ids, prompt), oracle_logits(oracle, ids)[prompt - 1 :]
    np.testing.assert_allclose(ours, expected, atol=tolerance, rtol=0)


def edit_config(folder, remove=(), **changes):
    config = json.loads((folder / "config.json").read_text()) | changes
    kept = {key: value for key, value in config.items() if key not in remove}
    (folder / "config.json").write_text(json.dumps(kept))


def assert_same_beams(bots, oracle, folder):
    """`folder` holds the tokenizer."""
    import torch

    prompt = random_ids(9, seed=1)
    expected = oracle.generate(
        torch.tensor([prompt], device=oracle.device),
        num_beams=4,
        num_return_sequences=4,
        max_new_tokens=14,
        min_new_tokens=14,
        eos_token_id=[2, 4],
    )
    # Random bytes can spell one text in two ways, and we list a text once.
    decode, distinct = Tokenizer.load(folder).decode, {}
    for ids in expected[:, 9:].tolist():
        distinct.setdefault(decode(ids), ids)
    options = {"beams": 4, "top": 4, "max_new_tokens": 14, "min_new_tokens": 14}
    for bot in bots:
        result = bot.generate(tuple(prompt), preset="exact", **options)
        assert [answer.token_ids for answer in result.answers] == list(distinct.values())


def wander(model, cache, prompt, rng, steps, longest_run=1):
    """Reorder and extend rows at random. Yields each new sequence with the logits after it."""
    rows = [list(prompt)]
    for _ in range(steps):
        parents = rng.integers(0, len(rows), rng.integers(1, 5)).tolist()
        if cache.window and max(map(len, rows)) - len(cache.tokens) > 3:
            parents = parents[:1] * len(parents)  # as --max-lag keeps tails short
        cache.reorder(parents)
        rows = [list(rows[parent]) for parent in parents]
        # Few distinct tokens, so that rows often coincide.
        new = [rng.integers(5, 8, rng.integers(1, longest_run + 1)).tolist() for _ in rows]
        logits = iter(model.decode_step([new], [cache])[0].values)
        for row, tokens in zip(rows, new, strict=True):
            for token in tokens:
                row.append(token)
                yield list(row), next(logits)
