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


class ExpertNames(NamedTuple):
    router: str
    gate_up: tuple[str, ...]  # two tensors, or one. Each holds that layer of all the experts
    down: str
    alternating: bool = False  # in one tensor, gates and values take turns, and are not its halves
    transposed: bool = False  # floats are stored as [inputs, outputs]
    norm: str | None = None  # if they don't share the MLP's
    out_norm: str | None = None
    # Of the MLP that every token takes, before it joins them.
    shared_gate: str | None = None
    shared_norm: str | None = None
    # These two are whole names.
    router_norm: str | None = None
    scales: str | None = None


class PerLayerNames(NamedTuple):
    """Gemma 4 gives each layer an input of its own. The first three are the whole model's."""

    table: str
    projection: str
    norm: str
    gate: str
    out: str
    out_norm: str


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
    value_norm: bool = False  # each head's value has one too, without weights
    sinks: str | None = None  # a whole name
    attention_gate: bool = False  # in Q, each head's rows are followed by its output gate's
    attention_out: str
    attention_out_norm: str | None = None
    mlp_norm: str
    gate_up: tuple[str, ...]  # two tensors, or one
    down: str
    down_norm: str | None = None
    recurrence: ShortConvNames | DeltaNetNames | None = None  # of a hybrid's other layers
    experts: ExpertNames | None = None
    per_layer: PerLayerNames | None = None
    layer_scale: str | None = None  # a whole name. It multiplies the hidden state after the layer

    # Patterns in the names that other programs write, each with what stands for it here.
    aliases: Mapping[str, str] = field(default_factory=dict)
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
    fusions={("mlp.experts.gate_proj", "mlp.experts.up_proj"): "mlp.experts.gate_up_proj"},
    aliases={r"(experts\.\w+_proj)$": r"\1.weight", r"(experts\.\w+_proj)_": r"\1."},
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
    fusions={
        ("attn_q", "attn_k", "attn_v"): "attn_qkv",
        ("ffn_gate_exps", "ffn_up_exps"): "ffn_gate_up_exps",
    },
)

EXPERTS = ExpertNames(
    "mlp.gate", ("mlp.experts.gate_proj", "mlp.experts.up_proj"), "mlp.experts.down_proj"
)
GGUF_EXPERTS = ExpertNames("ffn_gate_inp", ("ffn_gate_exps", "ffn_up_exps"), "ffn_down_exps")

GGUF_INTERLEAVED = replace(GGUF, interleaved=True)
HEAD_NORMS = replace(TRANSFORMERS, head_norms=("self_attn.q_norm", "self_attn.k_norm"))
GGUF_HEAD_NORMS = replace(GGUF, head_norms=("attn_q_norm", "attn_k_norm"))
