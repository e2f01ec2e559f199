import numpy as np
import pytest

from beamchat.chat.search.scores import descending


@pytest.mark.parametrize("size", [1, 7, 1024, 1025, 5000])
def test_descending_is_a_stable_sort_of_the_finite_values(size):
    generator = np.random.default_rng(size)
    values = generator.choice([-np.inf, *range(50)], size).astype(np.float32)
    expected = [index for index in np.argsort(-values, kind="stable") if values[index] > -np.inf]
    assert list(descending(values)) == expected
