import gguf
import numpy as np
import pytest

from support.vocabularies import GGUF_VOCABULARY, gguf_keys, write_gguf

WIDTH = 32
KEYS = {
    "llama.block_count": 1,
    "llama.context_length": 512,
    "llama.embedding_length": WIDTH,
    "llama.feed_forward_length": WIDTH,
    "llama.attention.head_count": 2,
    "llama.attention.layer_norm_rms_epsilon": 1e-5,
}


@pytest.fixture
def save_gguf(tmp_path):
    """Writes a tiny random Llama, with these keys and tensors added."""

    def save(name="tiny.gguf", keys=(), extra=(), kind="Q8_0", **settings):
        rng, kind = np.random.default_rng(0), gguf.GGMLQuantizationType[kind]
        layers = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]
        outputs = {"token_embd": GGUF_VOCABULARY} | {f"blk.0.{layer}": WIDTH for layer in layers}
        tensors = [
            (
                f"{layer}.weight",
                gguf.quantize(rng.standard_normal((n, WIDTH), "f4") / 4, kind),
                kind,
            )
            for layer, n in outputs.items()
        ]
        norms = ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm")
        tensors += [(f"{norm}.weight", np.ones(WIDTH, "f4"), None) for norm in norms]
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        return write_gguf(path, KEYS | gguf_keys() | dict(keys), [*tensors, *extra], **settings)

    return save
