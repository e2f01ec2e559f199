"""From a checkpoint's tensors to a backend's layers. No tensor is held once it is laid out."""

import itertools
from collections.abc import Sequence

import numpy as np

from beamchat.models.checkpoint.tensors import Tensors
from beamchat.models.config import ModelConfig
from beamchat.models.errors import ModelError
from beamchat.models.formats import Weight
from beamchat.models.kernels.protocol import Attention, Kernels, Matrix, Norm, Role
from beamchat.models.layers.layer import Layer


class LayerLoader:
    def __init__(self, config: ModelConfig, tensors: Tensors, kernels: Kernels) -> None:
        self._config, self._tensors, self._kernels = config, tensors, kernels
        names = self._names = config.names
        present = (root for root in names.roots if f"{root}{names.final_norm}.weight" in tensors)
        self._root = next(present, next(iter(names.roots)))
        if (extra := f"{self._prefix(len(config.layers))}{names.mlp_norm}.weight") in tensors:
            raise ModelError(f"The weights have more layers than the config says: {extra}.")

    def embeddings_and_head(self) -> tuple[Matrix, Matrix]:
        """As in transformers, a file that has two different tables overrules a config that ties
        them, and either one will do if they are tied."""

        def table(name: str, role: Role) -> Matrix:
            shape = self._config.vocab_size, self._config.hidden_size
            return self._kernels.matrix([self._tensors.linear(name, *shape)], role)

        embeddings, head = self._root + self._names.embeddings, self._names.roots[self._root]
        stored = [name for name in (embeddings, head) if f"{name}.weight" in self._tensors]
        if self._config.tie_word_embeddings and (len(stored) < 2 or self._equal(*stored)):
            tied = table(stored[0] if stored else embeddings, "table")
            return tied, tied
        return table(embeddings, "table"), table(head, "plain")

    def final_norm(self) -> Norm:
        """It also applies the logits' multiplier, which then costs nothing."""
        name, config = self._root + self._names.final_norm, self._config
        return self._norm(name, config.hidden_size, config.multipliers.logits)

    def layer(self, index: int) -> Layer:
        config, names, prefix = self._config, self._names, self._prefix(index)
        hidden, inner, head_dim = config.hidden_size, config.intermediate_size, config.head_dim
        queries, keys = config.num_attention_heads * head_dim, config.num_key_value_heads * head_dim
        matrix = self._kernels.matrix

        def norm(name: str, size: int = hidden) -> Norm:
            return self._norm(prefix + name, size)

        def output(name: str, inputs: int) -> Matrix:
            return matrix([self._tensors.linear(prefix + name, hidden, inputs)])

        q, k, v = self._parts(prefix, names.qkv, (queries, keys, keys))
        if names.interleaved:
            q, k = _halves_apart(q, head_dim), _halves_apart(k, head_dim)
        head_norms = None
        if names.head_norms:
            head_norms = norm(names.head_norms[0], head_dim), norm(names.head_norms[1], head_dim)
        scale = config.multipliers.attention or head_dim**-0.5
        window = config.layers[index].sliding_window
        return Layer(
            attention_norm=norm(names.attention_norm),
            qkv=matrix([q, k, v]),
            rope=config.layers[index].rope,
            attention=Attention(index, config.num_attention_heads, scale, window, head_norms),
            attention_out=output(names.attention_out, queries),
            attention_out_norm=norm(names.attention_out_norm) if names.attention_out_norm else None,
            mlp_norm=norm(names.mlp_norm),
            gate_up=matrix(self._parts(prefix, names.gate_up, (inner, inner)), "gated"),
            down=output(names.down, inner),
            down_norm=norm(names.down_norm) if names.down_norm else None,
        )

    def _prefix(self, index: int) -> str:
        return f"{self._root}{self._names.layers}.{index}."

    def _norm(self, name: str, size: int, multiplier: float = 1.0) -> Norm:
        weight = self._tensors.vector(f"{name}.weight", size) + self._names.norm_offset
        return Norm(self._kernels.array(weight * multiplier), self._config.rms_norm_eps)

    def _parts(self, prefix: str, names: tuple[str, ...], outputs: Sequence[int]) -> list[Weight]:
        """Layers that all read the hidden state, from a tensor each or from one that joins them."""
        hidden = self._config.hidden_size
        if (fused := self._names.fusions.get(names)) and f"{prefix}{fused}.weight" in self._tensors:
            names = (fused,)
        if len(names) == len(outputs):
            sized = zip(names, outputs, strict=True)
            return [self._tensors.linear(prefix + name, size, hidden) for name, size in sized]
        whole = self._tensors.linear(prefix + names[0], sum(outputs), hidden)
        bounds = itertools.pairwise(itertools.accumulate(outputs, initial=0))
        return [whole.rows(slice(start, end)) for start, end in bounds]

    def _equal(self, *names: str) -> bool:
        """In pieces, since comparing whole tables would make a third."""
        pieces = (np.array_split(self._tensors.read(f"{name}.weight"), 64) for name in names)
        return all(map(np.array_equal, *pieces))


def _halves_apart(weight: Weight, head_dim: int) -> Weight:
    """Each head's rows 0, 2, 4... and then 1, 3, 5..., which is how the kernels pair them."""
    rows = np.arange(len(weight.values)).reshape(-1, head_dim // 2, 2)
    return weight.rows(rows.swapaxes(1, 2).ravel())
