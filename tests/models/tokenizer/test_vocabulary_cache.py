import subprocess
import sys
from pathlib import Path

import pytest

from beamchat.models.tokenizer import Tokenizer, cache, reading
from support.vocabularies import PROSE, save, sentencepiece_model, tokenizer_json

VERSION_1 = Path(__file__).parents[2] / "fixtures" / "vocabulary-v1"


@pytest.fixture
def folder(tmp_path):
    return save(tmp_path / "model", tokenizer=tokenizer_json("qwen"))


@pytest.fixture
def builds(monkeypatch):
    paths, read = [], reading.read_vocabulary
    monkeypatch.setattr(reading, "read_vocabulary", lambda path: paths.append(path) or read(path))
    return paths


def test_an_entry_is_found_by_content_and_version(folder, tmp_path, builds, monkeypatch):
    cold = Tokenizer.load(folder, tmp_path / "cache")
    moved = folder.rename(tmp_path / "moved")
    warm = Tokenizer.load(moved, tmp_path / "cache")
    assert len(builds) == 1
    assert (warm.encode(PROSE), warm.markers) == (cold.encode(PROSE), cold.markers)

    save(moved, tokenizer_config={"eos_token": "</s>"})
    assert Tokenizer.load(moved, tmp_path / "cache").eos_id == cold.markers["</s>"]
    monkeypatch.setattr(cache, "VERSION", cache.VERSION + 1)
    Tokenizer.load(moved, tmp_path / "cache")
    assert len(builds) == 3


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b.replace(b"im_end", b"im_END")],
)
def test_a_damaged_entry_is_built_again_once(folder, tmp_path, builds, damage):
    expected = Tokenizer.load(folder, tmp_path / "cache").markers
    [entry] = (tmp_path / "cache").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    for _ in range(2):
        assert Tokenizer.load(folder, tmp_path / "cache").markers == expected
    assert len(builds) == 2


def test_a_cache_that_cannot_be_written_is_done_without(folder, tmp_path):
    (tmp_path / "file").touch()
    tokenizer = Tokenizer.load(folder, tmp_path / "file" / "cache")
    assert tokenizer.encode(PROSE) == Tokenizer.load(folder).encode(PROSE)


def test_a_warm_load_imports_nothing_heavy(folder, tmp_path):
    folders = [folder, save(tmp_path / "other", sentencepiece_model())]
    for path in folders:
        Tokenizer.load(path, tmp_path / "cache")
    script = """
import pathlib, sys
from beamchat.models.tokenizer import Tokenizer
for path in sys.argv[2:]:
    Tokenizer.load(pathlib.Path(path), pathlib.Path(sys.argv[1])).encode("hello")
print(*sys.modules)"""
    command = [sys.executable, "-c", script, tmp_path / "cache", *folders]
    modules = set(subprocess.check_output(command, text=True).split())
    assert "sentencepiece" in modules
    assert not modules & {"google.protobuf", "torch", "tokenizers", "transformers"}


def test_the_same_files_still_give_version_1s_entry():
    """If this fails, users' caches are stale: raise VERSION and store a new entry."""
    stored = cache.unpack((VERSION_1 / "entry.vocabulary").read_bytes())
    assert stored == reading.read_vocabulary(VERSION_1)
    assert Tokenizer(stored).encode_marked("ab a<|end|>") == [3, 2, 0, 4]
