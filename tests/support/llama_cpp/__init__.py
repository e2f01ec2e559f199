"""What llama.cpp made of a tiny model of each family. `make oracle` writes these fixtures."""

import lzma
from pathlib import Path

import numpy as np

FIXTURES = Path(__file__).parents[2] / "fixtures" / "llama.cpp"
PROMPT = 20  # logits are kept after this many ids, and after each later one


def converted(family, folder):
    """The file that its converter wrote, unpacked into `folder`."""
    file = folder / f"{family}.gguf"
    file.write_bytes(lzma.decompress((FIXTURES / family / "model.gguf.xz").read_bytes()))
    return file


def recorded(family):
    """The ids that it read with that file, its logits, and their distance from transformers'."""
    with np.load(FIXTURES / family / "logits.npz") as arrays:
        return arrays["ids"].tolist(), arrays["logits"], float(arrays["gap"])
