"""A model as the rest of the program sees it, whatever files it came from."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:  # finding a model must not wait for numpy and SentencePiece
    from beamchat.models.checkpoint.tensors import Tensors
    from beamchat.models.config import ModelConfig
    from beamchat.models.tokenizer import Tokenizer

DEFAULT_TEMPLATE = "default"
MAX_TEMPLATE_LENGTH = 250_000

_SAMPLES, _SAMPLE_BYTES = 64, 16_384


class TemplateSource(NamedTuple):
    name: str  # as `info` and messages call it
    jinja: str


class WeightTypes(NamedTuple):
    name: str  # such as float16, or Q4_K_M, which is a mixture
    quantized: bool
    bytes_by_type: Mapping[str, int]  # most first


class Checkpoint(ABC):
    """Only `tensors` needs the weights, and downloads them if need be."""

    end_markers: tuple[str, ...] = ()  # also end an answer, where the vocabulary has them
    chats_need_bos = False  # whether the tokenizer's BOS is added where a template has none

    def __init__(self, name: str, path: Path, locator: str | None = None) -> None:
        self.name = name  # the hub id, or the path as the user gave it
        self.path = path
        # The `--model` that opens it from any working folder, as on a cluster's workers.
        self.locator = locator or str(path.absolute())

    def weight_types(self) -> WeightTypes | None:
        """None if the weights are all of the type that its config states."""
        return None

    @property
    def has_weights(self) -> bool:
        """Whether nothing is left to download."""
        files = self.weight_files()
        return bool(files) and all(file.exists() for file in files)

    @abstractmethod
    def weight_files(self) -> list[Path]:
        """As far as they are known without a download. Some may be missing."""

    @abstractmethod
    def config(self) -> "ModelConfig": ...

    @abstractmethod
    def tensors(self) -> "Tensors": ...

    @abstractmethod
    def tokenizer(self, cache: Path | None = None) -> "Tokenizer":
        """`cache` is a folder of ours, for imported vocabularies."""

    @abstractmethod
    def templates(self) -> Mapping[str, TemplateSource]:
        """Its chat templates, by the name that picks each."""

    @abstractmethod
    def end_ids(self) -> set[int]:
        """The tokens that it declares to end an answer."""

    @abstractmethod
    def suppressed_ids(self) -> set[int]:
        """The tokens that it declares no answer may have, such as Gemma 4's for sound."""

    @abstractmethod
    def architecture_bytes(self) -> bytes:
        """What its keys and values depend on besides the tensors. Prompt caches store a digest."""

    @abstractmethod
    def identity(self) -> Iterator[bytes]:
        """Bytes that tell it from another model, or from a retrained self, on any machine."""


def token_ids(values: Iterable[object]) -> set[int]:
    """The ids among `values`, each of which may be one, a list of them, or absent."""
    lists = (value if isinstance(value, list) else [value] for value in values)
    return {id for ids in lists for id in ids if type(id) is int}


def samples(file: Path) -> Iterator[bytes]:
    """Stretches from all over a file. Reading the whole would take longer than loading it."""
    size = file.stat().st_size
    with file.open("rb") as content:
        for offset in range(0, size, max(_SAMPLE_BYTES, size // _SAMPLES)):
            content.seek(offset)
            yield content.read(_SAMPLE_BYTES)
