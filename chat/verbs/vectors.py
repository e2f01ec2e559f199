"""The vectors of many examples: worked out with progress shown, and kept for the next run."""

import hashlib
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import numpy as np
from rich.progress import track

from beamchat.chat.display.terminal import is_screen, stderr_console
from beamchat.chat.errors import Notify
from beamchat.chat.home import cache_folder
from beamchat.chat.verbs.embedder import Vectors
from beamchat.models.files import replacing

VERSION = 1
FILES_KEPT = 16
_SILENT_CHUNKS = 2


def chunks(count: int, size: int, doing: str, notify: Notify) -> Iterator[slice]:
    """Slices that cover `count` items, with a bar on a screen, and else a notice."""
    slices = [slice(start, start + size) for start in range(0, count, size)]
    if len(slices) > _SILENT_CHUNKS:
        if is_screen(sys.stderr):
            return iter(track(slices, doing, console=stderr_console(), transient=True))
        notify(f"{doing}.")
    return iter(slices)


def vectors_of(
    texts: Sequence[str],
    encode: Callable[[Sequence[str]], Vectors],
    size: int,
    doing: str,
    notify: Notify,
    context: object = None,
) -> Vectors:  # [texts, width]
    """`encode` takes `size` texts at a time.

    The first text's vector is part of the cache's key. That tells one model, or one prompt, from
    another, whatever they are called. `context` is anything else that the vectors depend on.
    """
    if len(texts) <= size:
        return encode(texts)
    first = encode(texts[:1])
    digest = hashlib.sha256(first.tobytes())
    for text in (context, *texts):
        digest.update(ascii(text).encode())
    path = cache_folder() / "vectors" / f"{digest.hexdigest()[:32]}.v{VERSION}.npy"
    shape = (len(texts), first.shape[1])
    with suppress(OSError, ValueError, EOFError):
        vectors: Vectors = np.load(path)
        if vectors.shape == shape:
            os.utime(path)
            return vectors
    vectors = np.empty(shape, np.float32)
    for part in chunks(len(texts), size, doing, notify):
        vectors[part] = encode(texts[part])
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path, private=True) as scratch, scratch.open("wb") as file:
            np.save(file, vectors)
        for old in sorted(path.parent.glob("*.npy"), key=os.path.getmtime)[:-FILES_KEPT]:
            old.unlink()
    return vectors
