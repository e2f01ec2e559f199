"""The search over a real cache and a SentencePiece tokenizer, with forced and resting rows."""

import json
import re

import pytest

from beamchat import Chatbot
from beamchat.chat.engine.loading import load_prompter
from beamchat.chat.options.declarations import ModelOptions
from beamchat.chat.search import calibration

PROMPT = "the quick brown fox"
CHOICES = ["one", "one two three", "one two fox", "hello world", "zebra"]
QUOTED = {"type": "string", "x-quote": True}
SCHEMA = {
    "type": "object",
    "properties": {"hello world": QUOTED, "two": {"type": "boolean"}},
    "required": ["hello world", "two"],
    "additionalProperties": False,
}


@pytest.fixture(scope="module")
def bot(tiny_model):
    return Chatbot.load(tiny_model)


@pytest.fixture(scope="module")
def rescore(tiny_model):
    """An answer's log-probability according to transformers, with no cache."""
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(tiny_model)
    prompter = load_prompter(ModelOptions(model=str(tiny_model)))
    prompt = prompter.chat([{"role": "user", "content": PROMPT}])

    def rescore(tokens):
        with torch.inference_mode():
            logits = model(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1]
        return logits.log_softmax(-1)[range(len(tokens)), tokens].sum().item()

    return rescore


@pytest.mark.parametrize(
    ("options", "holds"),
    [
        ({"choice": CHOICES}, CHOICES.__contains__),
        ({"choice": CHOICES, "calibrate": True}, CHOICES.__contains__),
        ({"regex": r"hello \d\d world[.!]"}, re.compile(r"hello \d\d world[.!]").fullmatch),
        (
            {"json_schema": SCHEMA, "show_schema": False},
            lambda text: json.loads(text)["hello world"] in PROMPT,
        ),
        ({"quote": True}, PROMPT.__contains__),
        ({"require": ["zebra", "one two"]}, lambda text: "zebra" in text and "one two" in text),
    ],
)
def test_constrained_answers_have_the_models_own_logprob(bot, rescore, monkeypatch, options, holds):
    monkeypatch.setattr(calibration, "MAX_STEP_TOKENS", 5)
    for answer in bot.generate(PROMPT, beams=4, top=4, max_new_tokens=60, **options).answers:
        assert holds(answer.text)
        assert answer.logprob == pytest.approx(rescore(answer.token_ids), abs=2e-3)


def test_a_seed_gives_the_same_samples_in_any_batch(bot):
    prompts = [PROMPT, "hello", "one two three " * 9]
    options = {"temperature": 1, "seed": 7, "beams": 3, "top": 3, "max_new_tokens": 12}

    def tokens(results):
        return [[answer.token_ids for answer in result.answers] for result in results]

    alone = tokens(bot.generate(prompt, **options) for prompt in prompts)
    assert tokens(bot.batch(prompts[::-1], **options)) == alone[::-1]
    assert tokens(bot.batch(prompts, **options | {"seed": 8})) != alone
