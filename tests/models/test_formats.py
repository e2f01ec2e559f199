import gguf
import numpy as np
import pytest

from beamchat.models.formats import BLOCK_FORMATS
from support.weights import random_blocks


@pytest.mark.parametrize("name", BLOCK_FORMATS)
def test_each_format_unpacks_to_exactly_the_gguf_packages_values(name):
    format, theirs = BLOCK_FORMATS[name], gguf.GGMLQuantizationType[name]
    assert format.ggml_type == theirs
    assert (format.block_size, format.block_bytes) == gguf.GGML_QUANT_SIZES[theirs]
    weight = random_blocks(np.random.default_rng(0), name, outputs=7, inputs=768)
    assert weight.inputs == 768
    assert np.array_equal(weight.floats(), gguf.dequantize(weight.values, theirs))
