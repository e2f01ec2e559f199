"""What a file calls a model's tensors, and how it stores them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple


class ShortConvNames(NamedTuple):
    projection: str
    conv: str
    out: str


class DeltaNetNames(NamedTuple):
    qkv_and_gate: tuple[str, str]
    beta_and_step: tuple[str, str]
    conv: str
    norm: str
    out: str
    # These two are whole names.
    step_bias: tuple[str, ...]  # one of these
    rate: str
    rate_is_log: bool  # it holds log(rate), and otherwise -rate


@dataclass(frozen=True, kw_only=True)
class TensorNames:
    """Each without its `.weight`. A norm that has no name is one that the family lacks."""

    # The prefixes under which the text model may lie, each with the whole name of its head.
    roots: Mapping[str, str]
    embeddings: str
    final_norm: str
    layers: str  # the names below follow this and a layer's number

    mixer_norm: str  # before attention, or what a hybrid has in its place
    qkv: tuple[str, ...]  # three tensors, or one that holds them all
    head_norms: tuple[str, str] | None = None  # of each head's query and key
    attention_gate: bool = False  # in Q, each head's rows are followed by its output gate's
    attention_out: str
    attention_out_norm: str | None = None
    mlp_norm: str
    gate_up: tuple[str, ...]  # two tensors, or one
    down: str
    down_norm: str | None = None
    recurrence: ShortConvNames | DeltaNetNames | None = None  # of a hybrid's other layers

    # Tensors that some files join into one.
    fusions: Mapping[tuple[str, ...], str] = field(default_factory=dict)
    norm_offset: float = 0.0  # to be added to each norm's weights
    # RoPE's pairs are neighbouring rows of Q and K, instead of lying half a head apart.
    interleaved: bool = False


TRANSFORMERS = TensorNames(
    roots={
        "model.": "lm_head",
        # Inside a multimodal model: as such models were first saved, and as they are now.
        "language_model.model.": "language_model.lm_head",
        "model.language_model.": "lm_head",
    },
    embeddings="embed_tokens",
    final_norm="norm",
    layers="layers",
    mixer_norm="input_layernorm",
    qkv=("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    attention_out="self_attn.o_proj",
    mlp_norm="post_attention_layernorm",
    gate_up=("mlp.gate_proj", "mlp.up_proj"),
    down="mlp.down_proj",
)

GGUF = TensorNames(
    roots={"": "output"},
    embeddings="token_embd",
    final_norm="output_norm",
    layers="blk",
    mixer_norm="attn_norm",
    qkv=("attn_q", "attn_k", "attn_v"),
    attention_out="attn_output",
    mlp_norm="ffn_norm",
    gate_up=("ffn_gate", "ffn_up"),
    down="ffn_down",
    fusions={("attn_q", "attn_k", "attn_v"): "attn_qkv"},
)

GGUF_INTERLEAVED = replace(GGUF, interleaved=True)
HEAD_NORMS = replace(TRANSFORMERS, head_norms=("self_attn.q_norm", "self_attn.k_norm"))
GGUF_HEAD_NORMS = replace(GGUF, head_norms=("attn_q_norm", "attn_k_norm"))
