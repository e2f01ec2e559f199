"""A mixture of experts with real weights, beside transformers and llama.cpp. Run `make mixture`."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from oracle.record import compile_reader

from beamchat import Chatbot
from benchmarks.workspace import MIXTURE, Workspace, checkpoint
from support.models import (
    load_oracle,
    load_transformer,
    log_softmax,
    oracle_logits,
    stepwise_logits,
)

WORK = Workspace(Path(os.environ["WORK"]).resolve())
QUESTION = "Explain how a rainbow forms."
ANSWER = "Sunlight bends as it enters a raindrop, is reflected inside it, and parts into colours."


@pytest.fixture(scope="module")
def oracle():
    return load_oracle(checkpoint(MIXTURE))


@pytest.fixture(scope="module")
def bot():
    return Chatbot.load(checkpoint(MIXTURE), backend="native", date="2025-01-31")


@pytest.fixture(scope="module")
def text(bot):
    """Its ids, and how many of them are the prompt's."""
    prompt = bot.tokenize(QUESTION, system="Be brief.")
    return [*prompt, *bot.tokenize(ANSWER, raw=True)], len(prompt)


def divergence(exact, other):
    """Kullback and Leibler's, in the mean over the rows."""
    exact, other = log_softmax(exact), log_softmax(other)
    return (np.exp(exact) * (exact - other)).sum(axis=1).mean()


def test_logits_and_beams_are_those_of_transformers(bot, oracle, text):
    ids, prompt = text
    ours = stepwise_logits(bot._engine.scheduler.model, ids, prompt)
    np.testing.assert_allclose(ours, oracle_logits(oracle, ids)[prompt - 1 :], atol=2e-3, rtol=0)
    lengths = {"max_new_tokens": 12, "min_new_tokens": 12}
    expected = oracle.generate(
        torch.tensor([ids[:prompt]]), num_beams=4, num_return_sequences=4, **lengths
    )
    result = bot.generate(tuple(ids[:prompt]), preset="exact", beams=4, top=4, **lengths)
    assert [answer.token_ids for answer in result.answers] == expected[:, prompt:].tolist()


@pytest.mark.parametrize(("weights", "most"), [("F16", 1e-3), ("Q4_K_M", 0.05)])
def test_logits_are_those_of_llama_cpp_on_its_own_file(weights, most, oracle, text, tmp_path):
    """Each rounds a quantised product's inputs in its own way, which can tip a choice of expert."""
    (ids, prompt), file = text, WORK.gguf(MIXTURE, weights)
    (source,) = WORK.llama_cpp("source").glob("*/vendor/llama.cpp")
    compile_reader(source, WORK.llama_cpp("native"), reader := tmp_path / "logits")
    written = subprocess.run([reader, file, *map(str, ids)], capture_output=True, check=True).stdout
    theirs = np.frombuffer(written, np.float32).reshape(len(ids), -1)[prompt - 1 :]
    ours = stepwise_logits(load_transformer(file), ids, prompt)
    exact = oracle_logits(oracle, ids)[prompt - 1 :]
    pairs = (theirs, ours), (exact, ours), (exact, theirs)
    apart, our_loss, their_loss = (divergence(*pair) for pair in pairs)
    print(f"{apart:.1e} apart; from transformers, ours {our_loss:.1e} and its {their_loss:.1e}")
    assert apart < most
