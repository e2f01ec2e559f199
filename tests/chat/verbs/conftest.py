"""A stand-in for each model, so that a test decides which of the two is right."""

import json
import re
import zlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from beamchat.chat.command_line import commands
from beamchat.chat.engine.request import Impressed
from beamchat.chat.options.declarations import ModelOptions
from beamchat.chat.results import Answer, Result, Timing, Usage
from beamchat.chat.verbs import embedder, examples


def bag_of_words(texts, **_):
    vectors = np.full((len(texts), 256), 1e-3, np.float32)
    for vector, text in zip(vectors, texts, strict=True):
        for word in re.findall(r"[^\W_]+", text.lower()):
            vector[zlib.crc32(word.encode()) % len(vector)] += 1
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@pytest.fixture(autouse=True)
def word_embedder(monkeypatch, tmp_path):
    """Texts are alike if they share words. Gives the real `load_encoder`."""
    real = embedder.load_encoder
    monkeypatch.setattr(embedder, "load_encoder", lambda *_: SimpleNamespace(encode=bag_of_words))
    monkeypatch.chdir(tmp_path)
    yield real
    embedder.embed.cache_clear()
    examples._embedded.cache_clear()


class ScriptedEngine:
    def __init__(self):
        self.options, self.requests, self.loads = ModelOptions(), [], 0
        self.impression = lambda text: [1.0, 0.0]
        self.reply = lambda text: "ok"

    def load(self, options, notify):
        self.loads += 1
        return self

    def results(self, requests, batch_size=None):
        return (self.answer(request) for request in requests)

    def answer(self, request):
        self.requests.append(request)
        text = request.prompt[-1]["content"]
        said = self.reply(text)
        answers = [Answer(text=said, token_ids=[2], logprob=0, score=0, finish_reason="stop")]
        result = Result(
            model="scripted",
            backend="scripted",
            answers=answers,
            usage=Usage(prompt_tokens=1, reused_tokens=0, completion_tokens=1),
            timing=Timing(load_s=0, prefill_s=0, decode_s=0, steps=1),
        )
        if not request.impression:
            return result
        labelled = request.prompt[-2]["content"].partition("Text: ")[2]
        return Impressed(**vars(result), impression=np.float32(self.impression(labelled)))


@pytest.fixture
def engine(monkeypatch):
    engine = ScriptedEngine()
    monkeypatch.setattr("beamchat.chat.engine.loading.load_engine", engine.load)
    return engine


@pytest.fixture
def run(engine, capsys):
    """Runs a command on the scripted engine, and gives its JSON lines and its stderr."""
    Path("scripted").mkdir()
    Path("scripted/config.json").write_text("{}")
    Path("scripted/model.safetensors").write_text("weights")

    def run(line, *more):
        capsys.readouterr()
        commands.main([*line.split(), *more, "-m", "scripted"], standalone_mode=False)
        out, err = capsys.readouterr()
        return [json.loads(row) for row in out.splitlines()], err

    return run
