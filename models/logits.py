"""What a pass over the model returns."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from beamchat.models.errors import ModelError

Floats = NDArray[np.float32]


@dataclass(frozen=True, slots=True)
class Logits:
    """Next-token scores on the host. A log-probability is a value less its row's normalizer.

    The two are kept apart because a search reads few of them: it never needs a full log-softmax.
    The arrays belong to the reader, who may write to them, until the model's next pass.
    """

    values: Floats  # [rows, vocabulary]
    normalizers: Floats  # [rows]: the log of each row's summed exponentials
    impression: Floats | None = None  # [hidden], after a prefill: see Transformer.prefill

    @classmethod
    def of(cls, values: ArrayLike) -> Self:
        rows = np.array(values, dtype=np.float32, ndmin=2)
        peaks = rows.max(axis=1, keepdims=True)
        return cls(rows, peaks[:, 0] + np.log(np.exp(rows - peaks).sum(axis=1)))

    def check(self) -> None:
        if not np.isfinite(self.normalizers).all():
            raise ModelError("The model's output is not a number: are its weights damaged?")

    def __getitem__(self, rows: slice | list[int]) -> Self:
        return type(self)(self.values[rows], self.normalizers[rows])

    def __len__(self) -> int:
        return len(self.values)
