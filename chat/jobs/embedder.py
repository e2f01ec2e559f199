"""Texts as unit vectors, whose products say how alike they are."""

import functools
import logging
import os
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from beamchat.chat.errors import ModelError, UsageError
from beamchat.models.checkpoint.hub_client import without_progress_bars
from beamchat.models.errors import first_line
from beamchat.models.files import user_path
from beamchat.models.tokenizer.tokenizer import well_formed

MAX_CHARS = 20_000  # such a model reads only a few hundred tokens anyway

Vectors = NDArray[np.float32]

_ONE_AT_A_TIME = threading.Lock()  # the library's tokenizer can't be shared by threads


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
    with _ONE_AT_A_TIME:
        vectors = _load(embedder).encode(clean, normalize_embeddings=True, show_progress_bar=False)
    return np.asarray(vectors, np.float32)


@functools.lru_cache(maxsize=1)
def _load(name: str) -> Any:
    try:
        with without_progress_bars():  # transformers looks as it is imported, and then draws none
            from sentence_transformers import SentenceTransformer
    except ImportError:
        raise UsageError(
            "Labelling, and choosing among examples, need an embedding model: "
            "pip install 'beamchat[embeddings]'."
        ) from None
    logging.getLogger("sentence_transformers").setLevel(logging.ERROR)
    if os.path.isdir(folder := user_path(name)):  # noqa: PTH112  (Path's raises on a long name)
        name = str(folder)
        if any(folder.rglob("*.py")):  # the library would trust a local folder's code
            raise ModelError(f"The embedder {name} comes with Python code, which is never run.")
    load = functools.partial(SentenceTransformer, name, device="cpu", trust_remote_code=False)
    try:
        try:
            return load(local_files_only=True)
        except OSError:
            return load()
    except Exception as error:  # of many kinds, from the hub, transformers and torch
        raise ModelError(f"Can't load the embedder {name}: {first_line(error)}") from error
