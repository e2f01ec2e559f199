"""The states of a hybrid's recurrent layers, for one search.

A state sums up all the tokens before it and can't be wound back. So each is written once and then
shared: a row points to its latest, and reordering the beams moves those pointers. A few snapshots
along the prompt let another prompt go on from the last one that the two have in common.
"""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from beamchat.models.families.recurrent_sizes import RecurrenceConfig
from beamchat.models.logits import Floats

MOST_SNAPSHOTS = 6
# Templates end a prompt with a few tokens that the next turn lacks, such as an open <think>. And
# a prompt that comes again must have its last token read again.
SHORT_OF_END = 8


class _PassingLayers(list[tuple[Floats, ...]]):
    """Of a state that no later pass reads. This one may, a layer at a time, if it is a `source`."""

    def __init__(self, *, source: bool) -> None:
        self._source = source

    def append(self, layer: tuple[Floats, ...]) -> None:
        if self._source:
            self[:] = [*(() for _ in self), layer]


@dataclass(frozen=True, eq=False)
class RecurrentState:
    tokens: tuple[int, ...]  # all that it has read
    layers: list[tuple[Floats, ...]] = field(default_factory=list)  # filled in by one pass

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for layer in self.layers for array in layer)


class Transition(NamedTuple):
    """From one state to the next, by tokens of a pass that follow one another in the text."""

    tokens: slice
    before: RecurrentState
    after: RecurrentState


class RecurrentStates:
    def __init__(self, layers: Sequence[RecurrenceConfig]) -> None:
        zeros = [tuple(np.zeros(s, np.float32) for s in layer.state_shapes) for layer in layers]
        self.empty = RecurrentState((), zeros)
        self.rows = [self.empty]
        self.snapshots: list[RecurrentState] = []  # shortest first
        self.fork = 0  # where this prompt parts from an earlier one, as the next may too
        self.rows_go_on = True  # or what a step adds is only scored, and its states aren't kept

    @property
    def held(self) -> set[RecurrentState]:
        return {*self.rows, *self.snapshots}

    def append(self, tokens: Sequence[int]) -> list[Transition]:
        """Lengthen the only row, with snapshots on the way."""
        [state] = self.rows
        marks = {self.fork - len(state.tokens), len(tokens) - SHORT_OF_END}
        ends = [*sorted(mark for mark in marks if 0 < mark < len(tokens)), len(tokens)]
        transitions = []
        for start, end in itertools.pairwise([0, *ends]):
            before, state = state, RecurrentState((*state.tokens, *tokens[start:end]))
            transitions.append(Transition(slice(start, end), before, state))
        self.rows = [state]
        self.snapshots = self._thinned([*self.snapshots, *(s.after for s in transitions)])
        return transitions

    def grow(self, rows: Sequence[Sequence[int]], places: Sequence[int]) -> list[Transition]:
        """Add `rows[i]` to row i. `places` has each token's place in the pass, in which rows
        that begin alike share tokens, and what a row has to itself lies together."""
        bounds = itertools.pairwise(itertools.accumulate(map(len, rows), initial=0))
        paths = [places[start:end] for start, end in bounds]
        ends = {path[-1] for path in paths if path}
        ends |= {a for path in paths for a, b in itertools.pairwise(path) if b != a + 1}
        sources = {place for path in paths for place in path[:-1]}
        ending_at: dict[int, Transition] = {}
        for index, (row, path) in enumerate(zip(rows, paths, strict=True)):
            state, done = self.rows[index], 0
            for count, place in enumerate(path, 1):
                if place in ends:
                    if place not in ending_at:
                        layers = [] if self.rows_go_on else _PassingLayers(source=place in sources)
                        after = RecurrentState((*state.tokens, *row[done:count]), layers)
                        ending_at[place] = Transition(slice(path[done], place + 1), state, after)
                    state, done = ending_at[place].after, count
            self.rows[index] = state
        return list(ending_at.values())

    def reorder(self, parents: Sequence[int]) -> None:
        self.rows = [self.rows[parent] for parent in parents]

    def along(
        self, prompt: Sequence[int], usable: Callable[[Sequence[int]], bool]
    ) -> list[RecurrentState]:
        """Those that have read some start of the prompt, shortest first. There is always one."""
        whole = tuple(prompt)
        by_length = {
            len(state.tokens): state
            for state in (*self.snapshots, *self.rows)
            if len(state.layers) == len(self.empty.layers)  # or its pass was interrupted
            and all(state.layers)  # or it was only passing
            and state.tokens == whole[: len(state.tokens)]
        }
        found = [state for length, state in sorted(by_length.items()) if length]
        while found and not usable(found[-1].tokens):
            found.pop()
        return [self.empty, *found]

    def restore(self, states: Iterable[RecurrentState], fork: int = 0) -> None:
        """Go on from the last of `states`."""
        self.fork = fork
        self.snapshots = self._thinned([state for state in states if state.tokens])
        self.rows = self.snapshots[-1:] or [self.empty]

    def to_arrays(self) -> dict[str, Floats]:
        """The snapshots for a file, named by their tokens' count, their layer and their part."""
        return {
            f"state.{len(state.tokens)}.{index}.{part}": array
            for state in self.snapshots
            for index, layer in enumerate(state.layers)
            for part, array in enumerate(layer)
        }

    def from_arrays(self, arrays: Mapping[str, Floats], tokens: Sequence[int]) -> None:
        states = []
        for count in sorted({int(name.split(".")[1]) for name in arrays}):
            layers = [
                tuple(
                    arrays[f"state.{count}.{index}.{part}"].reshape(z.shape)
                    for part, z in enumerate(zeros)
                )
                for index, zeros in enumerate(self.empty.layers)
            ]
            states.append(RecurrentState(tuple(tokens[:count]), layers))
        self.restore(states)

    def _thinned(self, snapshots: list[RecurrentState]) -> list[RecurrentState]:
        """Drop those whose neighbours are nearest, for their distance from the end: prompts
        mostly part near there. The last two stay, and so does the one at the fork."""
        while len(snapshots) > MOST_SNAPSHOTS:
            at = [0, *(len(state.tokens) for state in snapshots)]
            droppable = (i for i in range(len(snapshots) - 2) if at[i + 1] != self.fork)
            gaps = {i: (at[i + 2] - at[i]) / (at[-1] - at[i]) for i in droppable}
            del snapshots[min(gaps, key=gaps.__getitem__)]
        return snapshots
