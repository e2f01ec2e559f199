"""The forward pass of every supported architecture, written once for all backends."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence

import numpy as np

from beamchat.models.cache.cache import Cache
from beamchat.models.cache.hybrid import HybridCache
from beamchat.models.cache.states import Transition
from beamchat.models.cache.window import Window
from beamchat.models.checkpoint.tensors import Tensors
from beamchat.models.config import ModelConfig
from beamchat.models.kernels.protocol import Array, Kernels, Layout
from beamchat.models.layers.layer import SelfAttention
from beamchat.models.layers.loader import LayerLoader
from beamchat.models.logits import Logits

PREFILL_CHUNK = 240  # tokens a pass, so that a long prompt needs no more memory than a short one
_SCORED_CHUNK = 60  # fewer, where each token's logits take as much room as the vocabulary
# Earlier layers have not yet weighed a text, and later ones turn to spelling the next token.
_IMPRESSION_DEPTH = 0.7


class Transformer:
    def __init__(self, config: ModelConfig, weights: Tensors, kernels: Kernels) -> None:
        self.config = config
        self.kernels = kernels
        self.vocabulary = config.vocab_size
        self.context = config.max_position_embeddings
        load = LayerLoader(config, weights, kernels)
        with kernels.running():
            self._embeddings, self._head = load.embeddings_and_head()
            self._per_layer_inputs = load.per_layer_inputs()
            self._layers = [load.layer(index) for index in range(len(config.layers))]
            self._final_norm = load.final_norm()
        load.refuse_leftovers()
        self._impressed = self._layers[int(_IMPRESSION_DEPTH * len(self._layers))]
        self._last_to_store = next(
            layer
            for layer in reversed(self._layers)
            if not isinstance(layer.mixer, SelfAttention) or layer.mixer.attention.stores
        )
        self._ropes = {layer.rope for layer in config.attention_layers}

    def init_cache(self, slots: int, window: Window | None = None) -> Cache:
        kind = HybridCache if self.config.recurrent_layers else Cache
        with self.kernels.running():
            return kind(self.config, self.kernels, slots, window)

    def prefill(self, tokens: Sequence[int], cache: Cache) -> Logits:
        """Read `tokens` into the trunk. Returns the logits after the last one.

        With them comes that token's hidden state partway up: the model's impression of the text.
        """
        with self.kernels.running():
            done, impressions = 0, list[Array]()
            while done < len(tokens):
                layout = cache.append(tokens[done : done + PREFILL_CHUNK])
                chunk = tokens[done : done + len(layout.trunks)]
                last = self._hidden_states(chunk, [cache], [layout], 1, impressions)
                cache.commit()
                done += len(chunk)
            impression = self.kernels.host(impressions[-1])[0]
            return dataclasses.replace(self._logits(last), impression=impression)

    def score(self, tokens: Sequence[int], cache: Cache) -> Logits:
        """Read as many of `tokens` as fit one pass. Returns the logits after each of those."""
        with self.kernels.running():
            layout = cache.append(tokens[:_SCORED_CHUNK])
            count = len(layout.trunks)
            states = self._hidden_states(tokens[:count], [cache], [layout], outputs=count)
            cache.commit()
            return self._logits(states)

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
            logits = self._logits(self._hidden_states(flat, caches, layouts, outputs=len(flat)))
        bounds = itertools.pairwise(itertools.accumulate(map(len, distinct), initial=0))
        return [
            logits[start:end] if len(rows) == end - start else logits[start:end][rows]
            for (start, end), rows in zip(bounds, places, strict=True)
        ]

    def _hidden_states(
        self,
        tokens: Sequence[int],
        caches: Sequence[Cache],
        layouts: Sequence[Layout],
        outputs: int,
        impressions: list[Array] | None = None,
    ) -> Array:
        """Of the last `outputs` tokens."""
        kernels, config, scale = self.kernels, self.config, self.config.multipliers.residual
        attend = self._attention(layouts)
        transitions = _transitions(caches, layouts)

        x = kernels.embed(self._embeddings, tokens, config.hidden_size)  # [tokens, hidden]
        x *= config.multipliers.embedding
        inputs = self._per_layer_inputs and self._per_layer_inputs(kernels, tokens, x)
        for layer in self._layers:
            mixer = layer.mixer
            projected = kernels.linear(x, mixer.projection, layer.mixer_norm)
            if isinstance(mixer, SelfAttention):
                mixed = attend(projected, mixer)
                if mixer.gate is not None:
                    gate = kernels.linear(x, mixer.gate, layer.mixer_norm)
                    mixed = mixed * kernels.activate(gate, "sigmoid")
            else:
                mixed = mixer.mix(kernels, projected, transitions)
            if layer is self._last_to_store and outputs < len(x):  # the others are done with
                x, mixed = x[-outputs:], mixed[-outputs:]
                if layer is not self._layers[-1]:
                    attend = self._attention([_last_tokens(layouts[-1], outputs)])
            kernels.add_linear(x, mixed, mixer.out, layer.mixer_out_norm, scale)
            if impressions is not None and layer is self._impressed:
                impressions.append(x[-1:] * 1)  # a copy
            layer.mlp.add_to(kernels, x, layer.mlp_out_norm, scale)
            if layer.own_input:
                layer.own_input.add_to(kernels, x, inputs)
            if layer.scale != 1:
                x *= layer.scale
        return x

    def _attention(self, layouts: Sequence[Layout]) -> Callable[[Array, SelfAttention], Array]:
        positions = np.concatenate([layout.positions for layout in layouts])
        angles = {rope: [*map(self.kernels.array, rope.at(positions))] for rope in self._ropes}
        attend = self.kernels.attention(layouts)
        return lambda qkv, mixer: attend(qkv, mixer.attention, *angles[mixer.rope])

    def _logits(self, x: Array) -> Logits:
        scores = self.kernels.linear(x, self._head, self._final_norm)
        return self.kernels.logits(scores, self.config.multipliers.logit_cap)


def _last_tokens(layout: Layout, count: int) -> Layout:
    trunks, depths, tails = layout.trunks[-count:], layout.depths[-count:], layout.tails[-count:]
    return layout._replace(trunks=trunks, depths=depths, tails=tails)


def _transitions(caches: Sequence[Cache], layouts: Sequence[Layout]) -> list[Transition]:
    """What a hybrid's recurrent layers read in a pass."""
    transitions, start = [], 0
    for cache, layout in zip(caches, layouts, strict=True):
        if isinstance(cache, HybridCache):
            transitions += cache.take_transitions(start)
            start += len(layout.positions)
    return transitions
