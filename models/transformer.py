"""The forward pass of every supported architecture, written once for all backends."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from beamchat.models.cache.cache import Cache
from beamchat.models.cache.window import Window
from beamchat.models.checkpoint.tensors import Tensors
from beamchat.models.config import ModelConfig
from beamchat.models.errors import ModelError
from beamchat.models.kernels.protocol import Array, Attention, Kernels, Layout, Matrix, Norm, Role
from beamchat.models.logits import Logits
from beamchat.models.rope import Rope

PREFILL_CHUNK = 240  # tokens a pass, so that a long prompt needs no more memory than a short one


@dataclass(frozen=True, kw_only=True)
class Layer:
    attention_norm: Norm
    qkv: Matrix
    rope: Rope
    attention: Attention
    attention_out: Matrix
    attention_out_norm: Norm | None
    mlp_norm: Norm
    gate_up: Matrix
    down: Matrix
    down_norm: Norm | None


class Transformer:
    def __init__(self, config: ModelConfig, weights: Tensors, kernels: Kernels) -> None:
        self.config = config
        self.kernels = kernels
        self.vocabulary = config.vocab_size
        self.context = config.max_position_embeddings
        if (extra := f"model.layers.{len(config.layers)}.input_layernorm.weight") in weights:
            raise ModelError(f"The weights have more layers than config.json says: {extra}.")
        load = _Loader(config, weights, kernels)
        with kernels.running():
            self._embeddings = load.vocabulary("model.embed_tokens", "table")
            tied = config.tie_word_embeddings
            self._head = self._embeddings if tied else load.vocabulary("lm_head", "plain")
            self._layers = [load.layer(index) for index in range(len(config.layers))]
            self._final_norm = load.norm("model.norm", config.hidden_size)
        self._ropes = {layer.rope for layer in self._layers}

    def init_cache(self, slots: int, window: Window | None = None) -> Cache:
        with self.kernels.running():
            return Cache(self.config, self.kernels, slots, window)

    def prefill(self, tokens: Sequence[int], cache: Cache) -> Logits:
        """Read `tokens` into the trunk. Returns the logits after the last one."""
        with self.kernels.running():
            done = 0
            while done < len(tokens):
                layout = cache.append(tokens[done : done + PREFILL_CHUNK])
                chunk = tokens[done : done + len(layout.trunks)]
                last = self._hidden_states(chunk, [layout], outputs=1)
                cache.commit()
                done += len(chunk)
            return self._logits(last)

    def decode_step(
        self, tokens: Sequence[Sequence[Sequence[int]]], caches: Sequence[Cache]
    ) -> list[Logits]:
        """Read `tokens[c][r]` into row r of cache c, all in one pass over the weights.

        Returns, for each cache, the logits after each of its tokens.
        """
        grown = [cache.grow(rows) for rows, cache in zip(tokens, caches, strict=True)]
        layouts, distinct, places = zip(*grown, strict=True)
        flat = list(itertools.chain(*distinct))
        with self.kernels.running():
            logits = self._logits(self._hidden_states(flat, layouts, outputs=len(flat)))
        bounds = itertools.pairwise(itertools.accumulate(map(len, distinct), initial=0))
        return [
            logits[start:end] if len(rows) == end - start else logits[start:end][rows]
            for (start, end), rows in zip(bounds, places, strict=True)
        ]

    def _hidden_states(
        self, tokens: Sequence[int], layouts: Sequence[Layout], outputs: int
    ) -> Array:
        """Of the last `outputs` tokens."""
        kernels, config = self.kernels, self.config
        positions = np.concatenate([layout.positions for layout in layouts])
        angles = {rope: [*map(kernels.array, rope.at(positions))] for rope in self._ropes}
        attend = kernels.attention(layouts)

        x = kernels.embed(self._embeddings, tokens, config.hidden_size)  # [tokens, hidden]
        x *= config.embedding_scale
        for layer in self._layers:
            qkv = kernels.linear(x, layer.qkv, layer.attention_norm)
            mixed = attend(qkv, layer.attention, *angles[layer.rope])
            if layer is self._layers[-1]:  # no later layer needs the other tokens
                x, mixed = x[-outputs:], mixed[-outputs:]
            self._add(x, mixed, layer.attention_out, layer.attention_out_norm)
            hidden = kernels.gated_linear(x, layer.gate_up, layer.mlp_norm, config.activation)
            self._add(x, hidden, layer.down, layer.down_norm)
        return x

    def _add(self, residual: Array, x: Array, matrix: Matrix, norm: Norm | None) -> None:
        if norm:
            residual += self.kernels.norm(self.kernels.linear(x, matrix), norm)
        else:
            self.kernels.add_linear(residual, x, matrix)

    def _logits(self, x: Array) -> Logits:
        return self.kernels.logits(self.kernels.linear(x, self._head, self._final_norm))


@dataclass(frozen=True)
class _Loader:
    """Knows what a checkpoint calls its tensors."""

    config: ModelConfig
    weights: Tensors
    kernels: Kernels

    def vocabulary(self, name: str, role: Role) -> Matrix:
        weight = self.weights.linear(name, self.config.vocab_size, self.config.hidden_size)
        return self.kernels.matrix([weight], role)

    def norm(self, name: str, size: int) -> Norm:
        weight = self.weights.vector(f"{name}.weight", size) + self.config.norm_offset
        return Norm(self.kernels.array(weight), self.config.rms_norm_eps)

    def layer(self, index: int) -> Layer:
        config, prefix = self.config, f"model.layers.{index}."
        hidden, inner = config.hidden_size, config.intermediate_size
        queries = config.num_attention_heads * config.head_dim
        keys = config.num_key_value_heads * config.head_dim

        def norm(name: str, size: int = hidden) -> Norm:
            return self.norm(prefix + name, size)

        def fused(block: str, inputs: int, role: Role = "plain", **outputs: int) -> Matrix:
            parts = [
                self.weights.linear(f"{prefix}{block}.{name}_proj", size, inputs)
                for name, size in outputs.items()
            ]
            return self.kernels.matrix(parts, role)

        head_norms = None
        if config.head_norms:
            head_norms = (
                norm("self_attn.q_norm", config.head_dim),
                norm("self_attn.k_norm", config.head_dim),
            )
        # One name, two meanings: with output norms it follows attention, else it precedes the MLP.
        after_attention, sandwich = norm("post_attention_layernorm"), config.output_norms
        window = config.layers[index].sliding_window
        return Layer(
            attention_norm=norm("input_layernorm"),
            qkv=fused("self_attn", hidden, q=queries, k=keys, v=keys),
            rope=config.layers[index].rope,
            attention=Attention(
                index, config.num_attention_heads, config.attention_scale, window, head_norms
            ),
            attention_out=fused("self_attn", queries, o=hidden),
            attention_out_norm=after_attention if sandwich else None,
            mlp_norm=norm("pre_feedforward_layernorm") if sandwich else after_attention,
            gate_up=fused("mlp", hidden, "gated", gate=inner, up=inner),
            down=fused("mlp", inner, down=hidden),
            down_norm=norm("post_feedforward_layernorm") if sandwich else None,
        )
