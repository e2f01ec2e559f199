import numpy as np
import pytest

from support.families import FAMILIES
from support.llama_cpp import PROMPT, converted, recorded
from support.models import KERNELS, load_transformer, stepwise_logits


@pytest.mark.parametrize("kernels", [KERNELS[0], "torch"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_file_that_llama_cpp_made_gives_its_logits(tmp_path, family, kernels):
    ids, expected, gap = recorded(family)
    model = load_transformer(converted(family, tmp_path), kernels)
    # The gap is llama.cpp's own rounding: its GELU is a table of 16-bit floats, for one.
    ours = stepwise_logits(model, ids, PROMPT)
    np.testing.assert_allclose(ours, expected, atol=2e-4 + 2 * gap, rtol=0)
