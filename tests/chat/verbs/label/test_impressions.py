import csv
import json
import os
from pathlib import Path

import numpy as np
import pytest

from beamchat import Chatbot
from beamchat.chat.engine.request import Request
from beamchat.chat.options.declarations import SearchOptions
from beamchat.chat.verbs.label.impressions import MOST_EXAMPLES, balanced

LABEL = "label in.csv --examples done.csv"


def parity(text):
    """What a model might make of a number, and of the labels' own names."""
    is_odd = int(text) % 2 if text.isdigit() else text == "odd"
    return [9, is_odd, np.random.default_rng(list(text.encode())).normal(scale=0.2)]


@pytest.fixture(autouse=True)
def files(word_embedder, engine):
    engine.impression = parity
    Path("in.csv").write_text("text\n" + "".join(f"{n}\n" for n in range(100, 110)))
    rows = (f"{n},{['even', 'odd'][n % 2]}\n" for n in range(16))
    Path("done.csv").write_text("text,label\n" + "".join(rows))


def test_the_impression_is_transformers_hidden_state(tiny_model):
    import torch
    from transformers import AutoModelForCausalLM

    ids, engine = tuple(range(5, 305)), Chatbot.load(tiny_model)._engine
    request = Request(ids, SearchOptions(), prompt_only=True, impression=True)
    cold, reusing = (engine.answer(request).impression for _ in range(2))
    model, seen = AutoModelForCausalLM.from_pretrained(tiny_model), []
    layer = model.model.layers[int(0.7 * len(model.model.layers))]
    layer.post_attention_layernorm.register_forward_pre_hook(lambda _, x: seen.append(x[0][0, -1]))
    with torch.no_grad():
        model(torch.tensor([ids]))
    assert cold == pytest.approx(seen[0].numpy(), abs=0.02 * float(seen[0].abs().max()))
    assert (cold == reusing).all()


def test_a_judgement_that_only_the_language_model_can_make(run, engine):
    rows, said = run(LABEL)
    assert [row["label"] for row in rows] == ["even", "odd"] * 5
    assert "left out" not in said
    assert all(len(request.prompt) == 2 for request in engine.requests)


def test_topics_need_no_language_model(run, engine):
    engine.impression = lambda text: np.random.default_rng(list(text.encode())).normal(size=8)
    rows = (f"{topic} case{n},{topic}\n" for n in range(8) for topic in ("cards", "parcels"))
    Path("done.csv").write_text("text,label\n" + "".join(rows))
    assert "did not help" in run(LABEL)[1]
    assert not any("Text: 100" in str(request.prompt) for request in engine.requests)


def test_shots_are_shown_if_asked_for_and_never_a_text_itself(run, engine):
    run(f"{LABEL} --shots 3")
    for request in engine.requests:
        assert len(request.prompt) == 8
        assert request.prompt[-2] not in request.prompt[:-2]


def test_the_examples_are_read_once_for_a_model(run, engine, home):
    def read():
        engine.requests.clear()
        return run(LABEL)[0], len(engine.requests) - 10

    (rows, first), again = read(), read()
    assert (first, again) == (19, (rows, 1))
    [kept] = home.glob("cache/vectors/*")
    assert kept.stat().st_mode & 0o077 == 0 or os.name == "nt"
    kept.write_bytes(kept.read_bytes()[:-9])
    assert read() == (rows, 19)
    engine.impression = lambda text: [1, *parity(text)]
    assert read()[1] == 19


def test_a_rare_label_keeps_all_its_examples():
    labels = np.array([0] * 900 + [1] * 7 + [2] * 900)
    counts = np.bincount(labels[balanced(labels)])
    assert (counts[1], counts.sum(), abs(counts[0] - counts[2]) <= 1) == (7, MOST_EXAMPLES, True)


def test_an_output_begun_without_hidden_states_goes_on_without(run, engine):
    Path("done.csv").write_text("text,label\na,1\nb,1.0\nc,2\n")
    run(f"{LABEL} --label 1 --label 1.0 --label 2 -o out.csv --limit 1")
    manifest = json.loads(Path("out.csv.resume").read_text())
    del manifest["verb"]["method"]
    Path("out.csv.resume").write_text(json.dumps(manifest))
    engine.loads = 0
    assert "begun without" in run(f"{LABEL} -o out.csv")[1]
    assert len(list(csv.DictReader(Path("out.csv").read_text().splitlines()))) == 10
    assert engine.loads == 0
