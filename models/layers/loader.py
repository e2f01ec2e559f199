"""From a checkpoint's tensors to a backend's layers. No tensor is held once it is laid out."""

import itertools
from collections.abc import Sequence

import numpy as np

from beamchat.models.checkpoint.tensors import Tensors
from beamchat.models.config import AttentionConfig, ModelConfig
from beamchat.models.errors import ModelError
from beamchat.models.families.names import DeltaNetNames, ShortConvNames
from beamchat.models.families.recurrent_sizes import DeltaNetConfig, ShortConvConfig
from beamchat.models.formats import Weight
from beamchat.models.kernels.protocol import Attention, Kernels, Matrix, Norm, Role
from beamchat.models.layers.layer import Layer, Mixer, SelfAttention
from beamchat.models.layers.recurrent import CausalConv, DeltaNet, ShortConv


class LayerLoader:
    def __init__(self, config: ModelConfig, tensors: Tensors, kernels: Kernels) -> None:
        self._config, self._tensors, self._kernels = config, tensors, kernels
        names = self._names = config.names
        present = (root for root in names.roots if f"{root}{names.final_norm}.weight" in tensors)
        self._root = next(present, next(iter(names.roots)))
        beyond = self._prefix(len(config.layers) + config.draft_layers)
        if (extra := f"{beyond}{names.mlp_norm}.weight") in tensors:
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
        settings, inner = config.layers[index], config.intermediate_size
        # Its place among the layers of its kind, and so in the cache.
        place = sum(type(earlier) is type(settings) for earlier in config.layers[:index])
        mixer: Mixer
        match settings:
            case AttentionConfig():
                mixer = self._attention(prefix, settings, place)
            case ShortConvConfig():
                mixer = self._short_conv(prefix, settings, place)
            case DeltaNetConfig():
                mixer = self._delta_net(prefix, settings, place)

        def norm(name: str) -> Norm:
            return self._norm(prefix + name, config.hidden_size)

        return Layer(
            mixer_norm=norm(names.mixer_norm),
            mixer=mixer,
            mixer_out_norm=norm(names.attention_out_norm) if names.attention_out_norm else None,
            mlp_norm=norm(names.mlp_norm),
            gate_up=self._kernels.matrix(self._parts(prefix, names.gate_up, [inner] * 2), "gated"),
            down=self._output(prefix + names.down, inner),
            down_norm=norm(names.down_norm) if names.down_norm else None,
        )

    def _attention(self, prefix: str, settings: AttentionConfig, place: int) -> SelfAttention:
        config, names = self._config, self._names
        heads, head_dim = config.num_attention_heads, config.head_dim
        queries, keys = heads * head_dim, config.num_key_value_heads * head_dim
        q_rows = 2 * queries if names.attention_gate else queries
        q, k, v = self._parts(prefix, names.qkv, (q_rows, keys, keys))
        gate = None
        if names.attention_gate:
            rows = np.arange(q_rows).reshape(heads, 2, head_dim)
            q, gate = q.rows(rows[:, 0].ravel()), q.rows(rows[:, 1].ravel())
        if names.interleaved:
            q, k = _halves_apart(q, head_dim), _halves_apart(k, head_dim)
        head_norms = None
        if names.head_norms:
            of_queries, of_keys = (self._norm(prefix + name, head_dim) for name in names.head_norms)
            head_norms = of_queries, of_keys
        scale = config.multipliers.attention or head_dim**-0.5
        return SelfAttention(
            projection=self._kernels.matrix([q, k, v]),
            rope=settings.rope,
            attention=Attention(place, heads, scale, settings.sliding_window, head_norms),
            gate=self._kernels.matrix([gate]) if gate else None,
            out=self._output(prefix + names.attention_out, queries),
        )

    def _short_conv(self, prefix: str, settings: ShortConvConfig, place: int) -> ShortConv:
        names = self._names.recurrence
        assert isinstance(names, ShortConvNames)
        parts = self._parts(prefix, (names.projection,), settings.projections)
        return ShortConv(
            place=place,
            projection=self._kernels.matrix(parts),
            conv=self._conv(prefix + names.conv, settings.channels, settings.taps),
            out=self._output(prefix + names.out, settings.outputs),
        )

    def _delta_net(self, prefix: str, settings: DeltaNetConfig, place: int) -> DeltaNet:
        names, tensors, heads = self._names.recurrence, self._tensors, settings.value_heads
        assert isinstance(names, DeltaNetNames)
        parts = self._parts(prefix, names.qkv_and_gate, settings.projections[:2])
        parts += self._parts(prefix, names.beta_and_step, settings.projections[2:])
        bias = next((n for n in names.step_bias if prefix + n in tensors), names.step_bias[0])
        rate = tensors.vector(prefix + names.rate, heads)
        return DeltaNet(
            place=place,
            config=settings,
            projection=self._kernels.matrix(parts),
            conv=self._conv(prefix + names.conv, settings.channels, settings.taps),
            step_bias=tensors.vector(prefix + bias, heads),
            rate=np.exp(rate) if names.rate_is_log else -rate,
            norm=Norm(  # with no offset, unlike the family's other norms
                tensors.vector(f"{prefix}{names.norm}.weight", settings.value_dim),
                self._config.rms_norm_eps,
            ),
            out=self._output(prefix + names.out, settings.outputs),
        )

    def _conv(self, name: str, channels: int, taps: int) -> CausalConv:
        in_torch = len(self._tensors.shape(f"{name}.weight")) == 3
        shape = (channels, 1, taps) if in_torch else (channels, taps)
        weights = self._tensors.vector(f"{name}.weight", *shape).reshape(channels, taps)
        return CausalConv(weights.T.copy(), self._tensors.bias(name, channels))

    def _output(self, name: str, inputs: int) -> Matrix:
        return self._kernels.matrix([self._tensors.linear(name, self._config.hidden_size, inputs)])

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
