"""Loading the small models that compare texts, without running any code that comes with one."""

import functools
import importlib.util
import logging
import os
import threading
from typing import Any

from beamchat.chat.errors import ModelError, UsageError
from beamchat.models.checkpoint.hub_client import without_progress_bars
from beamchat.models.errors import first_line
from beamchat.models.files import user_path

ONE_AT_A_TIME = threading.Lock()  # the library's tokenizer can't be shared by threads

_CLASSES = {"embedder": "SentenceTransformer", "reranker": "CrossEncoder"}
_NEEDED_BY = {
    "embedder": "Labelling, and choosing among examples, need an embedding model",
    "reranker": "--reranker needs another package",
}


def has_library() -> bool:
    return importlib.util.find_spec("sentence_transformers") is not None


@functools.lru_cache(maxsize=2)
def load_encoder(role: str, name: str) -> Any:
    try:
        with without_progress_bars():  # transformers looks as it is imported, and then draws none
            import sentence_transformers
    except ImportError:
        raise UsageError(f'{_NEEDED_BY[role]}: pip install "beamchat[embeddings]".') from None
    logging.getLogger("sentence_transformers").setLevel(logging.ERROR)
    if os.path.isdir(folder := user_path(name)):  # noqa: PTH112  (Path's raises on a long name)
        name = str(folder)
        if any(folder.rglob("*.py")):  # the library would trust a local folder's code
            raise ModelError(f"The {role} {name} comes with Python code, which is never run.")
    kind = getattr(sentence_transformers, _CLASSES[role])
    load = functools.partial(kind, name, device="cpu", trust_remote_code=False)
    try:
        try:
            return load(local_files_only=True)
        except OSError:
            return load()
    except Exception as error:  # of many kinds, from the hub, transformers and torch
        raise ModelError(f"Can't load the {role} {name}: {first_line(error)}") from error
