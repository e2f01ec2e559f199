"""The kernels in torch: the reference for the C ones, and what runs on every other device."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from beamchat.models.errors import OutOfMemoryError
from beamchat.models.formats import BFLOAT16, Weight
from beamchat.models.kernels.protocol import (
    Attend,
    Attention,
    CausalConv,
    DeltaRule,
    Experts,
    Layout,
    Norm,
    Role,
    Stretch,
)
from beamchat.models.logits import Floats, Logits

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "silu": functional.silu,
    "gelu": partial(functional.gelu, approximate="tanh"),
    "sigmoid": torch.sigmoid,
}
_UNIT_EPS = 1e-6  # in scaling the delta rule's queries and keys to length 1


class TorchMatrix(NamedTuple):
    weight: Tensor | None  # [outputs, inputs]; if it is packed, kept only for looking rows up
    bias: Tensor | None
    packed: Any = None  # with the bias


class TorchKernels:
    def __init__(self, device: str, dtype: str) -> None:
        self._device = torch.device(device)
        self._dtype: torch.dtype = getattr(torch, dtype)

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            with torch.inference_mode():
                yield
        except (MemoryError, RuntimeError) as error:
            # Only CUDA has an error type for it.
            said = str(error)
            if isinstance(error, RuntimeError) and not (
                "out of memory" in said or "can't allocate memory" in said
            ):
                raise
            raise OutOfMemoryError("main" if self._device.type == "cpu" else "GPU") from error

    def array(self, host: NDArray[Any]) -> Tensor:
        tensor = _from_numpy(host)
        dtype = self._dtype if tensor.is_floating_point() else None
        # CUDA stages pageable memory before it returns, so it need not wait. MPS does not.
        return tensor.to(self._device, dtype, non_blocking=self._device.type == "cuda")

    def host(self, array: Tensor) -> Floats:
        return torch.as_tensor(array).float().cpu().numpy()  # a state from a file is numpy's

    def empty(self, shape: tuple[int, ...]) -> Tensor:
        return torch.empty(shape, dtype=self._dtype, device=self._device)

    def _exact(self, array: Floats | Tensor) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float32, device=self._device)

    def matrix(self, parts: Sequence[Weight], role: Role = "plain") -> TorchMatrix:
        biases = [np.zeros(len(p.values), np.float32) if p.bias is None else p.bias for p in parts]
        biased = any(part.bias is not None for part in parts)
        bias = self.array(np.concatenate(biases)) if biased else None
        as_stored = len({part.values.dtype for part in parts}) == 1 and not parts[0].format
        # A copy even of one part, or it might stay mapped to a file that gets overwritten.
        stored = np.concatenate([part.values if as_stored else part.floats() for part in parts])
        values = self.array(stored)
        if (
            self._device.type == "cpu"
            and stored.itemsize == 2
            and (packed := _pack(values, bias)) is not None
        ):
            return TorchMatrix(_from_numpy(stored) if role == "table" else None, None, packed)
        return TorchMatrix(values, bias)

    def stack(self, experts: Iterable[Weight], count: int) -> list[TorchMatrix]:
        return [self.matrix([expert]) for expert in experts]

    def embed(self, table: TorchMatrix, tokens: Sequence[int], width: int) -> Tensor:
        assert table.weight is not None
        return table.weight[self.array(np.array(tokens))].to(self._dtype)

    def norm(self, x: Tensor, norm: Norm) -> Tensor:
        return functional.rms_norm(x, x.shape[-1:], *norm)

    def linear(self, x: Tensor, matrix: TorchMatrix, norm: Norm | None = None) -> Tensor:
        x = self.norm(x, norm) if norm else x
        if matrix.weight is None or matrix.packed is not None:
            return cast(Tensor, torch.ops.quantized.linear_dynamic_fp16(x, matrix.packed))
        # For a few rows this is twice as fast on a CPU as x @ weight.T, if x is contiguous.
        out = torch.mm(matrix.weight, x.contiguous().T).T
        return out if matrix.bias is None else out + matrix.bias

    def gated_linear(self, x: Tensor, matrix: TorchMatrix, norm: Norm, activation: str) -> Tensor:
        gates, values = self.linear(x, matrix, norm).chunk(2, dim=1)
        return _ACTIVATIONS[activation](gates) * values

    def add_linear(
        self,
        residual: Tensor,
        x: Tensor,
        matrix: TorchMatrix,
        norm: Norm | None = None,
        scale: float = 1,
    ) -> None:
        out = self.linear(x, matrix)
        out = self.norm(out, norm) if norm else out
        residual += out if scale == 1 else out * scale

    def activate(self, x: Tensor, activation: str) -> Tensor:
        return _ACTIVATIONS[activation](x)

    def mix_experts(self, x: Tensor, norm: Norm, scores: Tensor, experts: Experts) -> Tensor:
        x, scores = self.norm(x, norm), scores.float()
        best, chosen = (a[:, : experts.chosen] for a in scores.sort(descending=True, stable=True))
        weights = best.softmax(1) if experts.renormalize else scores.softmax(1).gather(1, chosen)
        if experts.scales is not None:
            weights = weights * experts.scales[chosen]
        out, on_host = torch.zeros_like(x, dtype=torch.float32), chosen.cpu().numpy()
        for expert in np.unique(on_host):
            rows, ranks = map(self.array, np.nonzero(on_host == expert))
            gates = self.linear(x[rows], experts.gates[expert])
            values = self.linear(x[rows], experts.values[expert])
            if experts.clamp:
                slope, limit = experts.clamp
                gates, values = gates.clamp(max=limit), values.clamp(-limit, limit)
                hidden = gates * torch.sigmoid(slope * gates) * (values + 1)
            else:
                hidden = self.activate(gates, experts.activation) * values
            out[rows] += self.linear(hidden, experts.downs[expert]) * weights[rows, ranks, None]
        return out.to(self._dtype)

    def add_experts(
        self, x: Tensor, norm: Norm, scores: Tensor, experts: Experts, scale: float
    ) -> None:
        x += self.mix_experts(x, norm, scores, experts) * scale

    def attention(self, layouts: Sequence[Layout]) -> Attend:
        _, _, buffer_heads, _, strip = layouts[0].kv.shape
        counts = [len(layout.trunks) for layout in layouts]
        own_slots = [self.array(_own_slots(layout)) for layout in layouts]

        @cache
        def masks(window: int | None, group: int) -> list[Tensor]:
            """For each cache, [group * tokens, slots in use]: 0 where seen, else -inf."""
            seen = (np.tile(_seen(layout, window), (group, 1)) for layout in layouts)
            return [self.array(np.where(s, np.float32(0), np.float32(-np.inf))) for s in seen]

        @cache
        def rotations(cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
            """What a head, and the head with its halves swapped, are multiplied by."""
            return torch.cat([cos, cos], dim=1), torch.cat([-sin, sin], dim=1)

        @cache
        def growths(beta: float, period: int) -> Tensor:
            positions = np.concatenate([layout.positions for layout in layouts])[:, None]
            return self.array(1 + beta * np.log1p(positions // period, dtype=np.float32))

        def attend(qkv: Tensor, at: Attention, cos: Tensor, sin: Tensor) -> Tensor:
            kv_heads, head_dim = at.key_shape or (buffer_heads, strip)
            layers = slice(at.layer, at.layer + kv_heads * head_dim // (buffer_heads * strip))
            heads = qkv.contiguous().view(len(qkv), -1, head_dim).transpose(0, 1)
            parts = heads.tensor_split([at.heads, at.heads + kv_heads])  # [heads, rows, head_dim]
            norms = *(at.head_norms or (None, None)), at.value_norm
            for part, norm in zip(parts, norms, strict=True):
                if norm and len(part):
                    part.copy_(self.norm(part, norm))
            straight, across = rotations(cos, sin)
            rotated = heads[: at.heads + kv_heads, :, : straight.shape[1]]
            swapped = rotated.roll(cos.shape[1], dims=2)
            rotated.mul_(straight).addcmul_(swapped, across)
            if at.growth:
                parts[0].mul_(growths(*at.growth))

            mixed, end = [], 0
            for layout, count, slots, mask in zip(
                layouts, counts, own_slots, masks(at.window, at.heads // kv_heads), strict=True
            ):
                own, end = heads[:, end : end + count], end + count
                if at.stores:  # not by index_copy_, which MPS lacks before torch 2.8
                    strips = own[at.heads :].reshape(2 * kv_heads, count, -1, strip).transpose(1, 2)
                    strips = strips.reshape(2, -1, buffer_heads, count, strip)
                    layout.kv[layers, :, :, slots] = strips.transpose(0, 1)
                in_use = mask.shape[1] - sum(length for _, length in layout.prefix)
                segments = *layout.prefix, (layout.kv, in_use)
                seen = [_joined(kv[layers, :, :, :length], kv_heads) for kv, length in segments]
                mixed.append(_attend(own[: at.heads], seen, mask, at))
            return torch.cat(mixed) if len(mixed) > 1 else mixed[0]

        return attend

    def convolve(
        self, x: Tensor, conv: CausalConv, stretches: list[Stretch]
    ) -> tuple[Tensor, list[Tensor]]:
        weights = self._exact(conv.weights)
        out = weights.new_zeros(len(x), weights.shape[1])
        if conv.bias is not None:
            out += self._exact(conv.bias)
        states: list[Tensor] = []
        for start, stop, before in stretches:
            earlier = states[before] if isinstance(before, int) else self._exact(before)
            inputs = torch.cat([earlier, x[start:stop, : weights.shape[1]].float()])
            for tap, weight in enumerate(weights):
                out[start:stop] += weight * inputs[tap : tap + stop - start]
            states.append(inputs[stop - start :].clone())
        return out.to(self._dtype), states

    def delta_rule(
        self, qkv: Tensor, projected: Tensor, rule: DeltaRule, stretches: list[Stretch]
    ) -> tuple[Tensor, list[Tensor]]:
        rows, heads, value_dim = len(qkv), len(rule.rate), len(rule.norm.weight)
        outputs, group = heads * value_dim, heads // rule.key_heads
        key_dim = (qkv.shape[1] - outputs) // (2 * rule.key_heads)
        rest = projected[:, qkv.shape[1] :].float().contiguous()
        gates, betas, steps = torch.split(rest, [outputs, heads, heads], dim=1)
        steps = steps + self._exact(rule.step_bias)
        softplus = steps.clamp(min=0) + torch.log1p(torch.exp(-steps.abs()))
        decays = torch.exp(-self._exact(rule.rate) * softplus)[..., None, None]
        betas = _sigmoid(betas)[..., None, None]

        qkv = qkv * _sigmoid(qkv.float())
        values = qkv[:, -outputs:].view(rows, heads, 1, value_dim)
        qk = qkv[:, :-outputs].view(rows, 2, rule.key_heads, 1, key_dim)
        qk = qk / (qk.square().sum(4, keepdim=True) + _UNIT_EPS).sqrt()
        qk = qk.repeat(1, 1, group, 1, 1) if rule.tiled else qk.repeat_interleave(group, dim=2)
        queries, keys = qk[:, 0] * key_dim**-0.5, qk[:, 1]  # [rows, heads, 1, key_dim]

        mixed = torch.empty_like(values)
        states: list[Tensor] = []
        for start, stop, before in stretches:
            memory = states[before] if isinstance(before, int) else self._exact(before)
            for row in range(start, stop):  # token by token, for recurrent.h's reason
                memory = memory * decays[row]
                memory.addcmul_(keys[row].mT, (values[row] - keys[row] @ memory) * betas[row])
                mixed[row] = queries[row] @ memory
            states.append(memory)
        mixed = self.norm(mixed, Norm(self._exact(rule.norm.weight), rule.norm.eps))
        gated: Tensor = mixed.reshape(rows, outputs) * gates * _sigmoid(gates)
        return gated.to(self._dtype), states

    def logits(self, scores: Tensor, cap: float | None = None) -> Logits:
        scores = scores.float().contiguous()
        scores = cap * torch.tanh(scores / cap) if cap else scores
        # One transfer, and with it the step's one wait for the device.
        both = self.host(torch.cat([scores, scores.logsumexp(dim=1, keepdim=True)], dim=1))
        return Logits(np.ascontiguousarray(both[:, :-1]), both[:, -1].copy())


def _from_numpy(host: NDArray[Any]) -> Tensor:
    if host.dtype == BFLOAT16:
        return torch.from_numpy(host.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(host)


def _pack(weight: Tensor, bias: Tensor | None) -> Any:
    """For torch's one CPU product that reads 16-bit weights and sums in fp32, twice as fast as
    the rest. None where it is missing: it is x86 only, and deprecated."""
    # It stores float16, which holds any bfloat16 in its range to within 3e-8.
    if weight.dtype != torch.float32 or not weight.abs().max() < torch.finfo(torch.float16).max:
        return None
    try:
        if torch.backends.quantized.engine in ("x86", "fbgemm"):
            return torch.ops.quantized.linear_prepack_fp16(weight, bias)
    except (AttributeError, RuntimeError):
        pass
    return None


def _sigmoid(x: Tensor) -> Tensor:
    """The last bit of torch's own depends on where in the tensor a value lies."""
    return (1 + torch.exp(-x)).reciprocal()


def _joined(strips: Tensor, kv_heads: int) -> Tensor:
    """Some layers of a buffer as [2, kv_heads, slots, head_dim]: a view, if no head was cut."""
    heads = strips.transpose(0, 1).reshape(2, kv_heads, -1, *strips.shape[3:])
    return heads.transpose(2, 3).flatten(3)


def _attend(queries: Tensor, segments: list[Tensor], mask: Tensor, at: Attention) -> Tensor:
    """Grouped heads become more rows of their key head, so that keys are never repeated."""
    heads, rows, head_dim = queries.shape
    grouped = queries.reshape(1, segments[0].shape[1], -1, head_dim)
    if len(segments) == 1 and at.sinks is None:  # each is [2, kv_heads, slots, head_dim]
        keys, values = segments[0].chunk(2)
        out = functional.scaled_dot_product_attention(grouped, keys, values, mask, scale=at.scale)
    else:  # joining them would copy the shared keys for every row at every step
        scores = torch.cat([grouped * at.scale @ kv[0].mT for kv in segments], dim=-1) + mask
        if at.sinks is not None:
            sinks = at.sinks.repeat_interleave(rows).view(*scores.shape[:-1], 1)
            scores = torch.cat([scores, sinks], dim=-1)
        shares = scores.softmax(-1)[..., : mask.shape[1]]
        weights = torch.split(shares, [kv.shape[2] for kv in segments], dim=-1)
        out = torch.stack([w @ kv[1] for w, kv in zip(weights, segments, strict=True)]).sum(0)
    return out.reshape(heads, rows, head_dim).transpose(0, 1).reshape(rows, -1)


def _own_slots(layout: Layout) -> NDArray[np.int64]:
    ends = zip(layout.trunks, layout.depths, layout.tails, strict=True)
    return np.array([tail[d - 1] if d else trunk - 1 for trunk, d, tail in ends], np.int64)


def _seen(layout: Layout, window: int | None) -> NDArray[np.bool_]:
    """[tokens, shared slots and own ones in use]: whether the token attends to the slot."""
    shared = sum(length for _, length in layout.prefix)
    trunks, depths = layout.trunks[:, None], layout.depths[:, None]
    oldest = trunks + depths - window if window else -shared
    slots = np.arange(-shared, max(trunks.max(), layout.tails.max(initial=0) + 1))
    seen: NDArray[np.bool_] = (oldest <= slots) & (slots < trunks)
    levels = np.arange(layout.tails.shape[1])
    token, level = np.nonzero((oldest <= trunks + levels) & (levels < depths))
    seen[token, shared + layout.tails[token, level]] = True
    return seen
