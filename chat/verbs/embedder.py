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
    clean = [*map(_clean, texts)]
    with ONE_AT_A_TIME:
        model = load_encoder("embedder", embedder)
        vectors = model.encode(clean, normalize_embeddings=True, show_progress_bar=False)
    return np.asarray(vectors, np.float32)


@functools.lru_cache(maxsize=16)
def embed(embedder: str, text: str) -> Vectors:  # [width]
    """Alone, since padding a text to its neighbours' length would change its last digits."""
    vector: Vectors = embed_all(embedder, [text])[0]
    return vector


def tokens_read(embedder: str, texts: Sequence[str]) -> tuple[int, int]:
    """How many the model reads in all, and of how many texts it reads only the start."""
    with ONE_AT_A_TIME:
        model = load_encoder("embedder", embedder)
        tokenizer = model.tokenizer  # transformers' would warn of a long text
        quietly = {"verbose": False} if callable(tokenizer) else {}
        counts = [len(tokenizer.encode(_clean(text), **quietly)) for text in texts]
    most = model.max_seq_length or MAX_CHARS
    cut = (count > most or len(text) > MAX_CHARS for count, text in zip(counts, texts, strict=True))
    return sum(min(count, most) for count in counts), sum(cut)


def products(matrix: Vectors, vector: Vectors) -> Vectors:
    """matrix @ vector, without waking BLAS's threads, which would spin against torch's."""
    found: Vectors = np.einsum("nm,m->n", matrix, vector)
    return found


def _clean(text: str) -> str:
    return well_formed(text[:MAX_CHARS])
