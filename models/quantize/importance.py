"""How large each input of each linear layer is, as a model reads a sample text.

An error in a weight costs as much as its input is large, and a few inputs are very large.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np

from beamchat.models.checkpoint.tensors import Tensors
from beamchat.models.config import ModelConfig
from beamchat.models.formats import Weight
from beamchat.models.kernels.choice import Backend
from beamchat.models.kernels.protocol import Experts, Kernels, Norm, Role
from beamchat.models.logits import Floats
from beamchat.models.transformer import Transformer

MAX_SAMPLE_TOKENS = 768
_FLOOR = 0.2  # of the median: the sample is short, and an input that it left idle may yet matter
_STRAY_ROWS = 16

# Prose, chat, code, data, sums and other languages, so that no one kind of text is favoured.
SAMPLE = '''\
The harbour was quiet when she arrived. Nobody had told her that the ferry no longer ran in winter,
and the man at the ticket office, who had clearly said it many times before, only shrugged. "You
could try the bridge," he said, "but I wouldn't, not tonight." She thanked him and walked up the
hill, wondering what her brother would think of her now.

Photosynthesis converts light into chemical energy. In the thylakoid membranes, water is split and
oxygen released; the Calvin cycle then fixes carbon dioxide. The Treaty of Westphalia (1648) ended
the Thirty Years' War, and is often cited as the origin of the modern system of sovereign states.

Customer: Hi, my card was charged twice for order #48213-B on 3 March. Can I get a refund of $59.90?
Agent: I'm sorry about that! Here is what to do:
1. **Open** the Payments page.
2. Choose the duplicate charge and select *Dispute*.
Is this message about Delivery, Payment or Returns? Answer: Payment

```python
def median(values: list[float]) -> float:
    """Return the middle value."""
    ordered = sorted(values)
    if not ordered:
        raise ValueError("empty list")
    return ordered[len(ordered) // 2]
```
SELECT name, COUNT(*) FROM users WHERE created_at > '2021-07-15' GROUP BY name;
{"name": "Amara Okafor", "age": 34, "email": "amara@example.org", "tags": [null], "paid": true}

A train covers 180 km in 2.5 hours. Its speed is 180 / 2.5 = 72 km/h, so in 40 minutes it goes
72 * 2/3 = 48 km. If $x^2 - 5x + 6 = 0$, then $x = 2$ or $x = 3$. Therefore, the answer is 48.

Le musée est fermé le lundi, mais le jardin reste ouvert. Morgen soll es regnen, deshalb bleiben wir
zu Hause. ¿Dónde está la estación más cercana? Спасибо за помощь. 今天天气很好，我们去公园吧。

In summary, the committee recommends that the tenant give thirty days' notice. Shares fell
4% on Tuesday after the company warned of weaker demand. Whisk the eggs, add salt, and cook gently.
'''


@dataclass(frozen=True)
class _NamedWeight(Weight):
    name: str = ""


class _NamingTensors(Tensors):
    def prepared(self, name: str, weight: Weight) -> Weight:
        return _NamedWeight(weight.values, weight.bias, name=name)


class _Observer:
    """Kernels that note each product's inputs. A matrix is laid out only for its one use, so that
    a model too large for memory in 16 bits can be measured too."""

    def __init__(self, backend: Backend, dtype: str) -> None:
        self.mean_squares: dict[str, Floats] = {}
        self.expected: set[str] = set()  # the layers that a pass must show to it
        self._new_kernels = partial(backend.kernels, dtype)
        self._kernels = self._new_kernels()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._kernels, name)

    def matrix(self, parts: Sequence[Weight], role: Role = "plain") -> Sequence[Weight]:
        self.expected |= _names(parts if role != "table" else [])
        return parts

    def stack(self, experts: Iterable[Weight], count: int) -> Iterable[Weight]:
        self.expected |= _names(experts)
        return experts

    def embed(self, table: Sequence[Weight], tokens: Sequence[int], width: int) -> Floats:
        return table[0].rows(np.array(tokens)).floats()

    def linear(self, x: Floats, parts: Sequence[Weight], norm: Norm | None = None) -> Any:
        return self._kernels.linear(x, self._observed(x, parts, norm, "plain"), norm)

    def gated_linear(self, x: Floats, parts: Sequence[Weight], norm: Norm, activation: str) -> Any:
        matrix = self._observed(x, parts, norm, "gated")
        return self._kernels.gated_linear(x, matrix, norm, activation)

    def add_linear(
        self,
        residual: Floats,
        x: Floats,
        parts: Sequence[Weight],
        norm: Norm | None = None,
        scale: float = 1,
    ) -> None:
        output = self.linear(x, parts)
        residual += (self._kernels.norm(output, norm) if norm else output) * scale

    def mix_experts(self, x: Floats, norm: Norm, scores: Floats, experts: Experts) -> Any:
        """An expert is judged by the rows that chose it and a few others, as it may get none."""
        chosen = np.argsort(-scores, axis=1)[:, : experts.chosen]
        others = np.linspace(0, len(x) - 1, _STRAY_ROWS).astype(int)
        layers = experts.gates, experts.values, experts.downs
        for index, (gate, value, down) in enumerate(zip(*layers, strict=True)):
            rows = x[np.union1d(np.nonzero(chosen == index)[0], others)]
            # Near enough to a clamped activation too.
            self._note(self.gated_linear(rows, [gate, value], norm, experts.activation), [down])
        kernels = self._new_kernels()
        gates, values, downs = (kernels.stack(layer, scores.shape[1]) for layer in layers)
        laid_out = replace(experts, gates=gates, values=values, downs=downs)
        return kernels.mix_experts(x, norm, scores, laid_out)

    def add_experts(
        self, x: Floats, norm: Norm, scores: Floats, experts: Experts, scale: float = 1
    ) -> None:
        x += self.mix_experts(x, norm, scores, experts) * scale

    def _observed(self, x: Floats, parts: Sequence[Weight], norm: Norm | None, role: Role) -> Any:
        self._note(self._kernels.norm(x, norm) if norm else x, parts)
        return self._new_kernels().matrix(parts, role)

    def _note(self, inputs: Floats, parts: Sequence[Weight]) -> None:
        self.mean_squares |= dict.fromkeys(_names(parts), np.square(inputs).mean(axis=0))


def _names(weights: Iterable[Weight]) -> set[str]:
    return {weight.name for weight in weights if isinstance(weight, _NamedWeight)}


def measure_importance(
    config: ModelConfig, exact: Tensors, backend: Backend, sample: Sequence[int]
) -> dict[str, Floats]:
    """For each layer's name, what an error in the weights of each of its inputs costs."""
    observer = _Observer(backend, config.dtype)
    tensors = _NamingTensors(exact.files, exact.stored)
    model = Transformer(config, tensors, cast(Kernels, observer))
    sample = sample[: min(MAX_SAMPLE_TOKENS, model.context)]
    # As a step, since a prefill would skip most of the last layer and the head.
    model.decode_step([[sample]], [model.init_cache(len(sample))])
    unseen = observer.expected - observer.mean_squares.keys()
    assert not unseen, f"_Observer lacks the operation that multiplies by {min(unseen)}"
    return {
        name: squares / (np.median(squares) + 1e-20) + np.float32(_FLOOR)
        for name, squares in observer.mean_squares.items()
    }
