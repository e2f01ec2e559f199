import functools

import pytest

from support import batches


@pytest.fixture
def engine(monkeypatch):
    engine = batches.EchoEngine()
    monkeypatch.setattr("beamchat.chat.engine.loading.load_engine", engine.load)
    return engine


@pytest.fixture
def batch(engine, tmp_path, monkeypatch):
    """Runs a batch on the echoing engine, in an empty folder that has a model called "echo"."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "echo").mkdir()
    (tmp_path / "echo/config.json").write_text("{}")
    (tmp_path / "echo/model.safetensors").write_text("weights")
    return functools.partial(batches.run, model="echo")
