"""Runs a user's torch module, which knows nothing of beams: it sees rows at one position.

module.context                               the most tokens in a sequence
module.init_cache(rows, length)              tensors [rows, ...], which it then writes in place
module.prefill(tokens, cache)                [1, count] -> [1, vocabulary]
module.decode_step(tokens, position, cache)  [rows] -> [rows, vocabulary]
"""

import inspect
import itertools
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from beamchat.models.errors import ModelError
from beamchat.models.logits import Logits

_METHODS = {
    "init_cache": ("rows", "length"),
    "prefill": ("tokens", "cache"),
    "decode_step": ("tokens", "position", "cache"),
}
_LEAST_CONTEXT = 2  # a prompt and an answer
# Held while a module's `training` flags are borrowed. Two bots may share a module, or a part.
_BORROWING = threading.RLock()


class CustomCache:
    """What `init_cache` returned, and how many tokens each of its rows has read."""

    forgotten = 0

    def __init__(self, made: object, rows: int) -> None:
        self._tensors, self._nesting = tree_flatten(made)
        _check_cache(self._tensors, rows)
        self.tokens: list[int] = []  # none are reused: a recurrent state can't be wound back
        self.lengths = [0]

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self._tensors)

    @torch.no_grad()
    def reorder(self, parents: Sequence[int]) -> None:
        """Row i becomes what row `parents[i]` was."""
        self.lengths = [self.lengths[parent] for parent in parents]
        if changed := [row for row, parent in enumerate(parents) if row != parent]:
            rows, sources = torch.tensor([changed, [parents[row] for row in changed]])
            for tensor in self._tensors:
                tensor[rows] = tensor[sources]

    @contextmanager
    def lend(self, rows: Sequence[int]) -> Iterator[Any]:
        """Views of adjacent `rows`, nested as the module nested the whole."""
        views = [tensor[rows[0] : rows[-1] + 1] for tensor in self._tensors]
        lent = tree_unflatten(views, self._nesting)
        yield lent
        if [*map(id, tree_leaves(lent))] != [*map(id, views)]:
            raise ModelError(
                "The module replaced a tensor of its cache. Write into it instead, as in "
                "keys[:, :, position] = new or state.copy_(new)."
            )


class CustomModel:
    def __init__(self, module: Any, vocabulary: int) -> None:
        _check_interface(module)
        self._module = module
        self.vocabulary = vocabulary
        self.context: int = module.context
        self._check_repeatable()

    @property
    def device(self) -> torch.device:
        weights = itertools.chain(self._module.parameters(), self._module.buffers())
        return torch.device(next((weight.device for weight in weights), "cpu"))

    def init_cache(self, rows: int, length: int) -> CustomCache:
        with self._evaluating():
            return CustomCache(self._module.init_cache(rows, length), rows)

    def prefill(self, tokens: Sequence[int], cache: CustomCache) -> Logits:
        with self._evaluating(), cache.lend([0]) as lent:
            returned = self._module.prefill(torch.tensor([tokens], device=self.device), lent)
        cache.lengths = [len(tokens)]
        return _on_host(self._checked("prefill", returned, rows=1))

    def score(self, tokens: Sequence[int], cache: CustomCache) -> Logits:
        return self.decode_step([[tokens[:1]]], [cache])[0]

    def decode_step(
        self, tokens: Sequence[Sequence[Sequence[int]]], caches: Sequence[CustomCache]
    ) -> list[Logits]:
        """Read `tokens[c][r]` into row r of cache c. Returns the logits after each token."""
        with self._evaluating():
            return [self._read(rows, cache) for rows, cache in zip(tokens, caches, strict=True)]

    def _read(self, tokens: Sequence[Sequence[int]], cache: CustomCache) -> Logits:
        """One call serves all rows, unless forced tokens have put them at different positions."""
        after: list[list[Tensor]] = [[] for _ in tokens]
        for depth in range(max(map(len, tokens))):
            due = {row: cache.lengths[row] for row, its in enumerate(tokens) if depth < len(its)}
            for position, rows in _runs(due):
                ids = torch.tensor([tokens[row][depth] for row in rows], device=self.device)
                with cache.lend(rows) as lent:
                    returned = self._module.decode_step(ids, position, lent)
                scores = self._checked("decode_step", returned, len(rows))
                for row, logits in zip(rows, scores, strict=True):
                    after[row].append(logits)
                    cache.lengths[row] += 1
        return _on_host(torch.stack([*itertools.chain(*after)]))

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        # Not eval() and train(), which would thaw parts that the user froze. Not inference_mode,
        # since a table that the module builds on first use could then never be trained through.
        with _BORROWING, torch.no_grad():
            training = [part for part in self._module.modules() if part.training]
            try:
                for part in training:
                    part.training = False
                yield
            finally:
                for part in training:
                    part.training = True

    def _checked(self, method: str, logits: object, rows: int) -> Tensor:
        """A copy, since the module may use that memory again and the search writes to it."""
        if not (
            isinstance(logits, Tensor)
            and logits.is_floating_point()
            and logits.shape[:-1] == (rows,)
        ):
            raise ModelError(
                f"The module's {method} must return each row's next-token logits, a float tensor "
                f"[{rows}, vocabulary], not {_describe(logits)}."
            )
        if logits.shape[1] < self.vocabulary:
            raise ModelError(
                f"The module's {method} scores {logits.shape[1]} tokens, but the tokenizer has "
                f"{self.vocabulary}. Give the tokenizer that the module was trained with."
            )
        return logits.detach().to(torch.float32, copy=True)

    def _check_repeatable(self) -> None:
        """Take one step twice: in a cache of its own, and in a copied row after another prompt."""
        first, last = 0, self.vocabulary - 1
        alone, forked = (self.init_cache(rows, _LEAST_CONTEXT) for rows in (1, 2))
        self.prefill([first], alone)
        [expected] = self.decode_step([[[last]]], [alone])
        self.prefill([first], forked)
        forked.reorder([0, 0])
        self.prefill([last], self.init_cache(1, _LEAST_CONTEXT))
        [again] = self.decode_step([[[], [last]]], [forked])
        if not np.allclose(again.values, expected.values, rtol=0.01, atol=0.01, equal_nan=True):
            raise ModelError(
                "The module gave different logits for the same tokens. Keep all of a sequence's "
                "state in the cache, and apply dropout only if self.training."
            )


def _runs(positions: dict[int, int]) -> Iterator[tuple[int, list[int]]]:
    """Each stretch of adjacent rows at one position."""
    for position, rows in itertools.groupby(range(max(positions) + 1), positions.get):
        if position is not None:
            yield position, list(rows)


def _on_host(logits: Tensor) -> Logits:
    logits = logits.cpu()
    return Logits(logits.numpy(), logits.logsumexp(dim=1).numpy())


def _check_interface(module: object) -> None:
    if not isinstance(module, nn.Module):
        raise ModelError(f"The model must be a torch.nn.Module, not {_describe(module)}.")
    for name, parameters in _METHODS.items():
        try:
            inspect.signature(getattr(module, name)).bind(*parameters)
        except (AttributeError, TypeError):
            wanted = f"{name}({', '.join(parameters)})"
            raise ModelError(f"{type(module).__name__} needs a method {wanted}.") from None
    context = getattr(module, "context", None)
    if not isinstance(context, int) or context < _LEAST_CONTEXT:
        raise ModelError(
            f"{type(module).__name__} needs an attribute `context`: the most tokens that a prompt "
            f"and its answer may have, a whole number from {_LEAST_CONTEXT} up."
        )


def _check_cache(tensors: list[Any], rows: int) -> None:
    for tensor in tensors:
        if not isinstance(tensor, Tensor) or tensor.shape[:1] != (rows,):
            raise ModelError(
                f"The module's init_cache({rows}, ...) must return tensors [{rows}, ...], rows "
                f"first, alone or in lists, tuples and dicts, not {_describe(tensor)}."
            )
    starts = [(row.device, row.data_ptr()) for t in tensors if t.numel() for row in t[:2]]
    if len(set(starts)) < len(starts):
        raise ModelError(
            "The module's init_cache returned tensors or rows that share memory, as [zeros] * n "
            "and expand() do. Make each its own."
        )


def _describe(value: object) -> str:
    if isinstance(value, Tensor):
        return f"a tensor {list(value.shape)} of {str(value.dtype).removeprefix('torch.')}"
    return "None" if value is None else f"a value of type {type(value).__name__}"
