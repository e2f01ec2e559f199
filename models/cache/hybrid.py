"""The cache of a hybrid: keys and values for the layers that attend, and states for the others."""

from collections.abc import Sequence

from beamchat.models.cache.cache import Cache
from beamchat.models.cache.states import RecurrentState, RecurrentStates, Transition
from beamchat.models.cache.window import Window
from beamchat.models.config import ModelConfig
from beamchat.models.kernels.protocol import Kernels, Layout


class HybridCache(Cache):
    """Reuse stops at the last state that a prompt has in common with it. A window forgets only
    keys and values: the states are of fixed size as they are."""

    def __init__(
        self, config: ModelConfig, kernels: Kernels, slots: int, window: Window | None = None
    ) -> None:
        self.states = RecurrentStates(config.recurrent_layers)
        self._laid_out: list[Transition] = []
        super().__init__(config, kernels, slots, window)

    @property
    def nbytes(self) -> int:
        return super().nbytes + sum(state.nbytes for state in self.states.held)

    @property
    def allocations(self) -> dict[object, int]:
        return super().allocations | {state: state.nbytes for state in self.states.held}

    def append(self, tokens: Sequence[int]) -> Layout:
        layout = super().append(tokens)
        self._laid_out = self.states.append(tokens[: len(layout.positions)])
        return layout

    def grow(self, rows: Sequence[Sequence[int]]) -> tuple[Layout, list[int], list[int]]:
        layout, tokens, places = super().grow(rows)
        self._laid_out = self.states.grow(rows, places)
        return layout, tokens, places

    def take_transitions(self, start: int) -> list[Transition]:
        """Those of the last layout, for a pass in which its tokens begin at `start`."""
        transitions, self._laid_out = self._laid_out, []
        return [
            Transition(slice(start + tokens.start, start + tokens.stop), before, after)
            for tokens, before, after in transitions
        ]

    def reorder(self, parents: Sequence[int]) -> None:
        super().reorder(parents)
        self.states.reorder(parents)

    def reusable(self, prompt: Sequence[int], window: Window | None) -> int:
        return len(self._along(prompt, window)[0][-1].tokens)

    def shareable(self, prompt: Sequence[int]) -> int:
        return super().shareable(prompt[: self.reusable(prompt, None)])

    def rewind(self, prompt: Sequence[int], window: Window | None) -> None:
        states, fork = self._along(prompt, window)
        super().rewind(states[-1].tokens, window)
        self.states.restore(states, fork)

    def start_from(self, other: Cache, prompt: Sequence[int], *, share: bool = True) -> None:
        assert isinstance(other, HybridCache)
        states, fork = other._along(prompt, self.window)
        super().start_from(other, states[-1].tokens, share=share)
        self.states.restore(states, fork)

    def _along(
        self, prompt: Sequence[int], window: Window | None
    ) -> tuple[list[RecurrentState], int]:
        """The states that the prompt can go on from, and how far keys alone would have served."""
        keys_serve = super().reusable
        states = self.states.along(prompt, lambda read: keys_serve(read, window) == len(read))
        return states, keys_serve(prompt, window)
