"""SmolLM2 with its real weights: parity with transformers, and what the defaults must get right."""

import ast
import json
import re
from pathlib import Path

import pytest

from beamchat import Chatbot

pytestmark = pytest.mark.real_model
ORACLE = json.loads((Path(__file__).parent / "fixtures/parity/answers.json").read_text())


@pytest.fixture(scope="module", params=["native", "torch"])
def small(request):
    return Chatbot.load("135m", backend=request.param, device="cpu")


@pytest.mark.parametrize(
    "run", ORACLE["runs"], ids=lambda run: f"{run['beams']}-beams-{run['repetition_penalty']}"
)
def test_the_answers_are_those_of_transformers(small, run):
    results = small.batch(
        ORACLE["prompts"],
        preset="exact",
        beams=run["beams"],
        top=run["beams"],
        max_new_tokens=ORACLE["new_tokens"],
        repetition_penalty=run["repetition_penalty"],
        no_repeat_ngram=run["no_repeat_ngram"],
        penalize_prompt=True,
        penalty_on="logits" if run["beams"] == 1 else "logprobs",
    )
    decode = small._engine.prompter.tokenizer.decode
    for result, expected in zip(results, run["answers"], strict=True):
        distinct = {}  # transformers lists a text once for each of its tokenisations
        for ids in expected:
            distinct.setdefault(decode(ids), ids)
        assert [answer.token_ids for answer in result.answers] == list(distinct.values())


@pytest.fixture(scope="module")
def bot():
    return Chatbot.load()


def test_a_fact(bot):
    assert "Paris" in "".join(bot.stream("What is the capital of France?"))


def test_a_quote_survives(bot):
    sentence = "The order number is 4471-4471-0090 for Dr. Aleksandra Wojciechowska."
    answer = bot.generate(f"Repeat exactly: {sentence}").answers[0].text
    assert "4471-4471-0090" in answer
    assert "Aleksandra Wojciechowska" in answer


def test_counting(bot):
    answer = bot.generate("Count from 1 to 25, separated by commas.").answers[0].text
    assert ", ".join(map(str, range(1, 26))) in answer.replace(" and ", " ")


def test_code(bot):
    answer = bot.generate("Write a Python function that adds two numbers.").answers[0].text
    code = ast.parse(re.search(r"def .*\n(?:(?: +.*)?\n)+", answer + "\n").group())
    first, second = (argument.arg for argument in code.body[0].args.args)
    assert f"{first} + {second}" in ast.unparse(code)


def test_answers_still_end_after_ten_turns(bot):
    countries = "France Japan Kenya Peru Norway Egypt Canada India Spain Chile Italy"
    messages = []
    for country in countries.split():
        messages.append({"role": "user", "content": f"What is the capital of {country}?"})
        answer = bot.generate(messages).answers[0]
        assert answer.finish_reason == "stop"
        messages.append({"role": "assistant", "content": answer.text})
    assert "Rome" in answer.text
