"""The policy of `--kv-budget` as a cache for transformers' models.

Those models number tokens from the start of the text, and a cache can't change that. But RoPE sees
only distances. So where our own cache moves the recent keys back to meet the first ones, this one
moves the first keys forward, and tells the mask that its slots start that far in.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from beamchat.models.cache.window import FIRST_TOKENS, Window, reverse_rotation, rotate
from beamchat.models.config import ModelConfig
from beamchat.models.errors import ModelError
from beamchat.models.rope import Rope

_INSTALL = 'Install the `transformers` extra: pip install "beamchat[transformers]"'
try:
    import transformers
    from transformers.cache_utils import Cache, CacheLayerMixin
except ImportError as error:
    raise ImportError(f"FixedMemoryCache needs transformers. {_INSTALL}") from error

_LEAST_VERSION = (5, 27)  # the layers' interface changes often


class FixedMemoryCache(Cache):
    """A `transformers.Cache` that holds at most `budget` tokens a row, however long the text.

    It keeps the first `keep` tokens and a recent window. Raise `keep` to cover a system prompt.
    """

    def __init__(
        self, config: "transformers.PreTrainedConfig", budget: int, *, keep: int = FIRST_TOKENS
    ) -> None:
        model = _read(config)
        self._window = _window(budget, keep, model.max_position_embeddings)
        self._padding = torch.zeros(0, dtype=torch.long)  # [rows]: slots before each one's text
        self._has_gaps = False
        self._layers = [_WindowLayer(self._window, layer.rope) for layer in model.attention_layers]
        super().__init__(layers=[*self._layers])

    @property
    def forgotten(self) -> int:
        """How many tokens of each row have been dropped."""
        return self._layers[0].forgotten

    def update(
        self, key_states: Tensor, value_states: Tensor, layer_idx: int, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        if layer_idx == 0:
            rows, _, count, _ = key_states.shape
            self._admit(rows, count, kwargs.get("kwargs", {}).get("position_ids"))
        return self._layers[layer_idx].update(key_states, value_states, self._padding)

    def reset(self) -> None:
        self._has_gaps = False
        for layer in self._layers:
            layer.reset()

    def reorder_cache(self, beam_idx: Tensor) -> None:
        """Row i becomes what row `beam_idx[i]` was."""
        if self.get_seq_length():
            parents = beam_idx.cpu()
            self._padding = self._padding[parents]
            for layer in self._layers:
                layer.reorder_cache(parents)

    def batch_select_indices(self, indices: Tensor) -> None:
        if self.get_seq_length():
            self.reorder_cache(torch.arange(len(self._padding))[torch.as_tensor(indices).cpu()])

    def batch_repeat_interleave(self, repeats: int) -> None:
        self.reorder_cache(torch.arange(len(self._padding)).repeat_interleave(repeats))

    def _admit(self, rows: int, count: int, positions: Tensor | None) -> None:
        """Check a pass before anything changes. Padding shows only in its positions."""
        seen = self.get_seq_length()
        if seen and rows != len(self._padding):
            raise ModelError(
                f"The cache holds {len(self._padding)} rows (prompts times beams), not {rows}. "
                "Call its batch_repeat_interleave(beams) to go on with beams, or its reset()."
            )
        places = torch.arange(seen, seen + count)
        positions = (places if positions is None else positions.cpu()).expand(rows, count)
        padding = places[-1] - positions[:, -1]
        regular = (positions == (places - padding[:, None]).clamp(min=0)).all(dim=1)
        if seen:  # a row's padding may grow only until its text begins
            regular &= (padding == self._padding) | (self._padding >= seen - 1)
        has_gaps = self._has_gaps or not (regular & (padding >= 0)).all()
        if has_gaps and (self.forgotten or self._window.forgotten(seen + count)):
            raise ModelError(
                "Past its budget, FixedMemoryCache needs each row's positions to count up from 0. "
                "Pad on the left only, and pass the whole text so far with its attention_mask."
            )
        self._padding, self._has_gaps = padding, has_gaps


class _WindowLayer(CacheLayerMixin):
    """Slot i stands at place `forgotten + i` of the text. A sliding window is the mask's affair."""

    is_croppable = True
    keys: Tensor  # [rows, heads, limit, head_dim]
    values: Tensor

    def __init__(self, window: Window, rope: Rope) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._window = window
        self._rope = rope
        self.seen = self.forgotten = 0

    @torch.inference_mode(False)  # so that a later call may write to them in any mode
    def lazy_initialization(self, key_states: Tensor, value_states: Tensor) -> None:
        rows, heads, _, head_dim = key_states.shape
        self.keys = key_states.new_zeros(rows, heads, self._window.limit, head_dim)
        self.values = torch.zeros_like(self.keys)
        # The first keys as they came: turning the turned ones would add up their rounding errors.
        self._first_keys = self.keys[:, :, : self._window.kept].clone()
        self.device = key_states.device
        self.is_initialized = True

    def update(
        self, key_states: Tensor, value_states: Tensor, padding: Tensor
    ) -> tuple[Tensor, Tensor]:
        if not self.is_initialized or len(key_states) != len(self.keys):
            self.lazy_initialization(key_states, value_states)
        self._forget(*self._held(), self._next_forgotten(), padding)
        start, count = self.seen - self.forgotten, key_states.shape[2]
        keys, values = self._held()
        self.seen += count
        if start + count <= self._window.limit:
            self.keys[:, :, start : start + count] = key_states
            self.values[:, :, start : start + count] = value_states
            return self._held()
        # One mask serves the whole pass, so its tokens all see each other. Only what fits is kept.
        keys, values = torch.cat([keys, key_states], 2), torch.cat([values, value_states], 2)
        self._forget(keys, values, self._window.forgotten(self.seen), padding)
        return keys, values

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        """How many keys the next pass gets, and the place of the first."""
        return self.seen + query_length - self._next_forgotten(), self._next_forgotten()

    def get_seq_length(self) -> int:
        return self.seen

    def get_max_length(self) -> int:
        return self._window.limit

    def reset(self) -> None:
        self.seen = self.forgotten = 0

    def crop(self, tokens_to_remove: int) -> None:
        recent = self.seen - (self.forgotten + self._window.kept if self.forgotten else 0)
        if not 0 <= -tokens_to_remove <= recent:
            raise ModelError(
                f"crop(-n) takes back n tokens, now at most {recent}; got crop({tokens_to_remove})."
            )
        self.seen += int(tokens_to_remove)

    def reorder_cache(self, beam_idx: Tensor) -> None:
        if len(beam_idx) != len(self.keys):
            self.keys, self.values = self.keys[beam_idx], self.values[beam_idx]
            self._first_keys = self._first_keys[beam_idx]
            return
        [changed] = torch.where(beam_idx != torch.arange(len(beam_idx)))
        for tensor in (*self._held(), self._first_keys):
            tensor[changed] = tensor[beam_idx[changed]]

    def _held(self) -> tuple[Tensor, Tensor]:
        count = self.seen - self.forgotten
        return self.keys[:, :, :count], self.values[:, :, :count]

    def _next_forgotten(self) -> int:
        return max(self.forgotten, self._window.forgotten(self.seen + 1))  # a crop recalls nothing

    def _forget(self, keys: Tensor, values: Tensor, forgotten: int, padding: Tensor) -> None:
        """Hold `keys` and `values` less their oldest: a row's padding, then all but its first."""
        kept, gone = self._window.kept, forgotten - self.forgotten
        if not gone:
            return
        for row, padded in enumerate(padding.tolist()):
            start = min(max(padded - self.forgotten, 0), gone)
            if self.forgotten <= padded:  # they have not been turned yet
                self._first_keys[row] = keys[row, :, start : start + kept]
            first_keys = self._first_keys[row].to(torch.float32, copy=True)
            angles = np.stack(reverse_rotation(self._rope, -max(forgotten - padded, 0)))
            rotate(first_keys, *torch.from_numpy(angles).to(self.device))
            for buffer, first, source in (
                (self.keys, first_keys.to(keys.dtype), keys),
                (self.values, values[row, :, start : start + kept], values),
            ):
                held = torch.cat([first, source[row, :, kept + gone :]], 1)
                buffer[row, :, : held.shape[1]] = held
        self.forgotten = forgotten


def _read(config: object) -> ModelConfig:
    if tuple(map(int, transformers.__version__.split(".")[:2])) < _LEAST_VERSION:
        raise ImportError(f"FixedMemoryCache needs a newer transformers. {_INSTALL}")
    if not isinstance(config, transformers.PreTrainedConfig):
        raise ModelError(f"FixedMemoryCache needs model.config, not a {type(config).__name__}.")
    # transformers runs the weights, so how they are stored is no concern of ours.
    model = ModelConfig.of(config.to_dict() | {"quantization_config": None})
    if model.recurrent_layers:
        raise ModelError(f"FixedMemoryCache can't hold the recurrent layers of {model.model_type}.")
    if model.multipliers.growth:
        raise ModelError(
            f"FixedMemoryCache can't follow {model.model_type}, whose attention counts the "
            "tokens that were dropped too."
        )
    if any(layer.rope.switches for layer in model.attention_layers):
        raise ModelError(
            "FixedMemoryCache can't follow 'longrope', whose frequencies change as a text grows."
        )
    return model


def _window(budget: int, keep: int, context: int) -> Window:
    if type(budget) is not int or type(keep) is not int or keep < 0:
        raise ModelError(f"budget and keep count tokens; got budget={budget!r}, keep={keep!r}.")
    # No distance may be longer than those that the model was trained on.
    if window := Window.of(min(budget, context), keep):
        return window
    room = f"budget={budget}" if budget <= context else f"the model's context of {context}"
    raise ModelError(f"keep={keep} leaves no room for recent tokens in {room}: it needs 4 more.")
