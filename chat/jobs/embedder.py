"""Texts as unit vectors, whose products say how alike they are."""

import functools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from beamchat.chat.passages.encoders import ONE_AT_A_TIME, load_encoder
from beamchat.models.tokenizer.tokenizer import well_formed

MAX_CHARS = 20_000  # such a model reads only a few hundred tokens anyway

Vectors = NDArray[np.float32]


def embed_all(embedder: str, texts: Sequence[str]) -> Vectors:  # [texts, width]
    return _encode(embedder, texts)


@functools.lru_cache(maxsize=16)
def embed(embedder: str, text: str) -> Vectors:  # [width]
    """Alone, since padding a text to its neighbours' length would change its last digits."""
    vector: Vectors = _encode(embedder, [text])[0]
    return vector


def products(matrix: Vectors, vector: Vectors) -> Vectors:
    """matrix @ vector, without waking BLAS's threads, which would spin against torch's."""
    found: Vectors = np.einsum("nm,m->n", matrix, vector)
    return found


def _encode(embedder: str, texts: Sequence[str]) -> Vectors:
    clean = [well_formed(text[:MAX_CHARS]) for text in texts]
    with ONE_AT_A_TIME:
        model = load_encoder("embedder", embedder)
        vectors = model.encode(clean, normalize_embeddings=True, show_progress_bar=False)
    return np.asarray(vectors, np.float32)
