"""From a checkpoint's tensors to a backend's layers. No tensor is held once it is laid out."""

import itertools
import re
from collections.abc import Sequence

import numpy as np

from beamchat.models.checkpoint.tensors import ExpertWeights, Tensors
from beamchat.models.config import AttentionConfig, ModelConfig
from beamchat.models.errors import ModelError
from beamchat.models.families.family import ExpertsConfig, MlpConfig
from beamchat.models.families.names import DeltaNetNames, ExpertNames, ShortConvNames
from beamchat.models.families.recurrent_sizes import DeltaNetConfig, ShortConvConfig
from beamchat.models.formats import Weight
from beamchat.models.kernels.protocol import (
    Attention,
    CausalConv,
    DeltaRule,
    Experts,
    Kernels,
    Matrix,
    Norm,
    Role,
)
from beamchat.models.layers.layer import Layer, Mixer, SelfAttention
from beamchat.models.layers.mlp import Mixture, Mlp, SharedExpert
from beamchat.models.layers.per_layer import InputGate, PerLayerInputs
from beamchat.models.layers.recurrent import DeltaNet, ShortConv

_OF_ROPE = re.compile(r"^rope_(freqs|factors_)|\.inv_freq$")  # the config says as much


class LayerLoader:
    def __init__(self, config: ModelConfig, tensors: Tensors, kernels: Kernels) -> None:
        self._config, self._tensors, self._kernels = config, tensors, kernels
        names = self._names = config.names
        tensors.rename(names.aliases)
        present = (root for root in names.roots if f"{root}{names.final_norm}.weight" in tensors)
        self._root = next(present, next(iter(names.roots)))

    def refuse_leftovers(self) -> None:
        """A tensor of the text model that nothing has asked for is arithmetic that we lack."""
        config, names = self._config, self._names
        layers = len(config.layers)
        idle = [self._prefix(layers + index) for index in range(config.draft_layers)]
        for index, layer in enumerate(config.layers):
            if isinstance(layer, AttentionConfig) and layer.keys_from is not None:
                of_keys = *names.qkv[1:], *(names.head_norms or ())[1:]
                idle += [f"{self._prefix(index)}{name}." for name in of_keys]
        for name in sorted(self._tensors.stored.keys() - self._tensors.used):
            ours = name.startswith((self._root, f"{names.roots[self._root]}."))
            if ours and not name.startswith(tuple(idle)) and not _OF_ROPE.search(name):
                raise ModelError(
                    f"The weights have {name}, for which this {config.model_type} model's "
                    "settings have no place. Without it the answers would be wrong."
                )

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

    def per_layer_inputs(self) -> PerLayerInputs | None:
        config, names, root = self._config, self._names.per_layer, self._root
        if not (names and config.per_layer_inputs):
            return None
        width = len(config.layers) * config.per_layer_inputs
        return PerLayerInputs(
            table=self._tensors.exact(root + names.table, config.vocab_size, width),
            projection=self._kernels.matrix(self._parts(root, (names.projection,), [width])),
            norm=self._norm(root + names.norm, config.per_layer_inputs),
        )

    def layer(self, index: int) -> Layer:
        config, names, prefix = self._config, self._names, self._prefix(index)
        settings, mlp = config.layers[index], config.mlps[index]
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
        scale = self._tensors.vector(prefix + names.layer_scale, 1)[0] if names.layer_scale else 1
        return Layer(
            mixer_norm=self._norm(prefix + names.mixer_norm, config.hidden_size),
            mixer=mixer,
            mixer_out_norm=self._norm_if_any(prefix, names.attention_out_norm),
            mlp=self._mixture(prefix, mlp) if mlp.experts else self._mlp(prefix, mlp),
            mlp_out_norm=self._norm_if_any(prefix, names.down_norm),
            own_input=self._input_gate(prefix, index),
            scale=float(scale),
        )

    def _attention(self, prefix: str, settings: AttentionConfig, place: int) -> SelfAttention:
        config, names, kernels = self._config, self._names, self._kernels
        heads, head_dim = config.num_attention_heads, settings.head_dim
        stores = settings.keys_from is None
        parts = self._parts(prefix, *config.projections(settings))  # queries, keys and values
        if settings.keys_as_values:
            parts += parts[1:]
        gate = None
        if names.attention_gate:
            rows = np.arange(2 * heads * head_dim).reshape(heads, 2, head_dim)
            parts[0], gate = (parts[0].rows(rows[:, half].ravel()) for half in (0, 1))
        if names.interleaved:
            parts[:2] = (_halves_apart(part, head_dim) for part in parts[:2])
        head_norms = value_norm = sinks = None
        if names.head_norms:
            of_queries = self._norm(prefix + names.head_norms[0], head_dim)
            of_keys = self._norm(prefix + names.head_norms[1], head_dim) if stores else of_queries
            head_norms = of_queries, of_keys
        if names.value_norm:
            value_norm = Norm(kernels.array(np.ones(head_dim, np.float32)), config.rms_norm_eps)
        if names.sinks:
            sinks = kernels.array(self._tensors.vector(prefix + names.sinks, heads))
        attention = Attention(
            layer=config.cache_places[
                place if settings.keys_from is None else settings.keys_from
            ].start,
            heads=heads,
            scale=config.multipliers.attention or head_dim**-0.5,
            window=settings.sliding_window,
            head_norms=head_norms,
            value_norm=value_norm,
            key_shape=settings.key_shape,
            stores=stores,
            sinks=sinks,
            growth=config.multipliers.growth,
        )
        return SelfAttention(
            projection=kernels.matrix(parts),
            rope=settings.rope,
            attention=attention,
            gate=kernels.matrix([gate]) if gate else None,
            out=self._output(prefix + names.attention_out, heads * head_dim),
        )

    def _mlp(self, prefix: str, settings: MlpConfig) -> Mlp:
        names, width = self._names, settings.width
        assert width
        return Mlp(
            norm=self._norm(prefix + names.mlp_norm, self._config.hidden_size),
            gate_up=self._kernels.matrix(self._parts(prefix, names.gate_up, [width] * 2), "gated"),
            activation=self._config.activation,
            down=self._output(prefix + names.down, width),
        )

    def _mixture(self, prefix: str, settings: MlpConfig) -> Mixture:
        """Routers are never quantised: they are small, and a wrong choice costs much."""
        names, tensors, kernels = self._names.experts, self._tensors, self._kernels
        assert names and settings.experts
        hidden = self._config.hidden_size
        norm = router_norm = self._norm(prefix + (names.norm or self._names.mlp_norm), hidden)
        if names.router_norm:
            weight = tensors.vector(prefix + names.router_norm, hidden) * hidden**-0.5
            router_norm = Norm(kernels.array(weight), norm.eps)
        shared = gate = None
        if names.shared_gate:  # GGUF has its one row as a vector
            name = f"{prefix}{names.shared_gate}.weight"
            row = tensors.vector(name, *(1, hidden)[-len(tensors.shape(name)) :])
            gate = kernels.matrix([Weight(row.reshape(1, hidden))])
        if settings.width:
            out_norm = self._norm_if_any(prefix, names.shared_norm)
            shared = SharedExpert(mlp=self._mlp(prefix, settings), gate=gate, out_norm=out_norm)
        router = tensors.exact(prefix + names.router, settings.experts.total, hidden)
        return Mixture(
            router_norm=router_norm,
            router=kernels.matrix([router]),
            norm=norm,
            experts=self._experts(prefix, names, settings.experts),
            out_norm=self._norm_if_any(prefix, names.out_norm),
            shared=shared,
        )

    def _experts(self, prefix: str, names: ExpertNames, settings: ExpertsConfig) -> Experts:
        tensors, hidden = self._tensors, self._config.hidden_size
        count, width = settings.total, settings.width

        def stack(role: str, name: str, shape: tuple[int, int], rows: slice) -> Matrix:
            stored = tensors.experts(prefix + name, count, *shape, transposed=names.transposed)

            def read(index: int) -> Weight:
                weight = stored.read(index).rows(rows)
                return tensors.prepared(f"{prefix}experts.{index}.{role}", weight)

            return self._kernels.stack(ExpertWeights(count, read), count)

        whole, gate_up = slice(None), self._fused(prefix, names.gate_up)
        if len(gate_up) == 2:
            rows = whole, whole
        elif names.alternating:
            rows = slice(0, None, 2), slice(1, None, 2)
        else:
            rows = slice(width), slice(width, None)
        shape = 2 * width // len(gate_up), hidden
        scales = tensors.vector(prefix + names.scales, count) if names.scales else None
        return Experts(
            gates=stack("gate", gate_up[0], shape, rows[0]),
            values=stack("up", gate_up[-1], shape, rows[1]),
            downs=stack("down", names.down, (hidden, width), whole),
            chosen=settings.chosen,
            activation=self._config.activation,
            renormalize=settings.renormalize,
            scales=None if scales is None else self._kernels.array(scales),
            clamp=settings.clamp,
        )

    def _input_gate(self, prefix: str, index: int) -> InputGate | None:
        config, names = self._config, self._names.per_layer
        if not (names and (width := config.per_layer_inputs)):
            return None
        return InputGate(
            index=index,
            gate=self._kernels.matrix(self._parts(prefix, (names.gate,), [width])),
            activation=config.activation,
            out=self._output(prefix + names.out, width),
            out_norm=self._norm(prefix + names.out_norm, config.hidden_size),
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
            projection=self._kernels.matrix(parts),
            conv=self._conv(prefix + names.conv, settings.channels, settings.taps),
            rule=DeltaRule(
                key_heads=settings.key_heads,
                tiled=settings.tiled,
                step_bias=tensors.vector(prefix + bias, heads),
                rate=np.exp(rate) if names.rate_is_log else -rate,
                norm=Norm(  # with no offset, unlike the family's other norms
                    tensors.vector(f"{prefix}{names.norm}.weight", settings.value_dim),
                    self._config.rms_norm_eps,
                ),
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

    def _norm_if_any(self, prefix: str, name: str | None) -> Norm | None:
        return self._norm(prefix + name, self._config.hidden_size) if name else None

    def _fused(self, prefix: str, names: tuple[str, ...]) -> tuple[str, ...]:
        """The one tensor that joins these, if the file has it."""
        fused = self._names.fusions.get(names)
        stored = (f"{prefix}{fused}.{kind}" in self._tensors for kind in ("weight", "blocks"))
        return (fused,) if fused and any(stored) else names

    def _parts(self, prefix: str, names: tuple[str, ...], outputs: Sequence[int]) -> list[Weight]:
        """Layers that all read the hidden state, from a tensor each or from one that joins them."""
        hidden, names = self._config.hidden_size, self._fused(prefix, names)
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
