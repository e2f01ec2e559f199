"""The search against transformers' `generate`, both reading the same tiny random models."""

import functools
import random

import pytest

from beamchat.chat.search import start_search
from support.checkpoints import random_model
from support.toy import ToyTokenizer, drive, task_for

TOKENIZER = ToyTokenizer(["<end2>", "<marker>", *"abcdefghijklm"])


class Uncached:
    tokenizer = TOKENIZER

    def __init__(self, model, prompt):
        self.model, self.prompt = model, prompt

    def __call__(self, answer):
        import torch

        with torch.inference_mode():
            ids = torch.tensor([[*self.prompt, *answer]])
            return self.model(ids, use_cache=False).logits[0, -1].numpy()


@functools.cache
def tiny(seed):
    return random_model(seed=seed, vocab_size=TOKENIZER.size, num_hidden_layers=1)


def generate(model, prompt, options):
    """transformers' answers, as token ids, without those that repeat a text."""
    import torch

    beam_options = {"length_penalty": options["length_penalty"]} if options["beams"] > 1 else {}
    output = model.generate(
        torch.tensor([prompt]),
        attention_mask=torch.ones(1, len(prompt), dtype=torch.long),
        do_sample=False,
        num_beams=options["beams"],
        num_return_sequences=options["beams"],
        max_new_tokens=options["max_new_tokens"],
        min_new_tokens=options["min_new_tokens"],
        repetition_penalty=options["repetition_penalty"],
        no_repeat_ngram_size=options["no_repeat_ngram"],
        eos_token_id=sorted(TOKENIZER.end_ids),
        pad_token_id=1,
        **beam_options,
    )
    by_text = {}
    for ids in output[:, len(prompt) :].tolist():
        end = next((i for i, token in enumerate(ids) if token in TOKENIZER.end_ids), len(ids))
        by_text.setdefault(b"".join(TOKENIZER.token_bytes[t] for t in ids[:end]), ids[: end + 1])
    return list(by_text.values())


@pytest.mark.parametrize("seed", range(60))
def test_answers_equal_those_of_transformers(seed):
    rng = random.Random(seed)
    prompt = rng.choices(range(1, TOKENIZER.size), k=rng.randint(1, 8))
    beams = rng.choice([1, 2, 3, 5])
    options = {
        "beams": beams,
        "top": beams,
        "max_new_tokens": rng.randint(4, 12),
        "min_new_tokens": rng.choice([0, 0, 3]),
        "length_penalty": rng.choice([0.0, 0.6, 1.0, 2.0]),
        "repetition_penalty": rng.choice([1.0, 1.0, 1.3, 3.0]),
        "no_repeat_ngram": rng.choice([0, 0, 2, 3]),
        "penalize_prompt": True,
        "penalty_on": "logits" if beams == 1 else "logprobs",
    }
    model = Uncached(tiny(seed % 6), prompt)
    run = drive(start_search(task_for(model, prompt, **options)), model)
    assert [answer.token_ids for answer in run.answers] == generate(model.model, prompt, options)
