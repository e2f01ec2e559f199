import math

import numpy as np
import pytest

from beamchat import UsageError
from beamchat.models.cache.cache import shared_length
from support.toy import END, Intent, Noise, Table, ToyTokenizer, script, search

LETTERS = ToyTokenizer("abcdefgh")


def slow_total(model, prompt, tokens, penalty, on):
    total = 0.0
    for place, token in enumerate(tokens):
        row = np.float64(np.float32(model(tuple(tokens[:place]))))
        seen = list({*prompt, *tokens[:place]})
        if on == "logits":
            row[seen] = np.where(row[seen] > 0, row[seen] / penalty, row[seen] * penalty)
        row -= np.logaddexp.reduce(row)
        if on == "logprobs":
            row[seen] *= penalty
        total += row[token]
    return total


@pytest.mark.parametrize("spread", [1, 30])  # at 30, one token has nearly all the probability
@pytest.mark.parametrize("penalty", [0.7, 1.2, 5])
@pytest.mark.parametrize("penalize_prompt", [False, True])
@pytest.mark.parametrize("on", ["logits", "logprobs"])
def test_the_penalty_stays_in_the_score(on, penalize_prompt, penalty, spread):
    model, prompt = Noise(LETTERS, spread=spread, padding=1), [1, 2, 2]
    options = {"repetition_penalty": penalty, "penalty_on": on, "penalize_prompt": penalize_prompt}
    run = search(model, prompt=prompt, top=3, min_new_tokens=10, length_penalty=0, **options)
    for answer in run.answers:
        counted = prompt if penalize_prompt else []
        expected = slow_total(model, counted, answer.token_ids, penalty, on)
        assert answer.score == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("spread", [1, 30])
@pytest.mark.parametrize(
    ("frequency", "presence", "biases"),
    [(0.7, 0, {}), (0, 2, {}), (-0.5, 1, {2: 3.0, 4: -100}), (0, 0, {3: 100})],
)
def test_openais_penalties_follow_its_formula(frequency, presence, biases, spread):
    model = Noise(LETTERS, spread=spread, padding=1)
    options = {"frequency_penalty": frequency, "presence_penalty": presence, "logit_bias": biases}
    run = search(model, prompt=[1, 2], top=3, min_new_tokens=10, length_penalty=0, **options)
    for answer in run.answers:
        total = 0.0
        for place, token in enumerate(answer.token_ids):
            before = answer.token_ids[:place]
            row = [
                logit + biases.get(j, 0) - before.count(j) * frequency - (j in before) * presence
                for j, logit in enumerate(model(tuple(before)))
            ]
            total += row[token] - np.logaddexp.reduce(row)
        assert answer.score == pytest.approx(total, abs=1e-3)


def test_a_bias_needs_a_token_that_the_model_has():
    with pytest.raises(UsageError, match="--logit-bias"):
        search(Noise(LETTERS), logit_bias={LETTERS.size: 1})


def test_with_size_one_no_token_comes_twice():
    run = search(Noise(LETTERS), prompt=[1, 1, 2, 2], no_repeat_ngram=1, min_new_tokens=8)
    assert sorted(run.texts[0]) == list("abcdefgh")


def test_a_run_that_begins_in_the_prompt_is_banned_only_if_the_prompt_counts():
    model = Table({"": {"c": 0.9, "a": 0.06, "b": 0.04}})
    options = {"prompt": model.tokenizer.ids(*"abcab"), "no_repeat_ngram": 3}
    assert search(model, penalize_prompt=True, **options).texts == ["a"]
    assert search(model, penalize_prompt=False, **options).texts == ["c"]


def test_a_beam_goes_on_past_many_banned_tokens():
    likely = {str(n): 0.08 for n in range(12)}
    model = Table({"": likely | {"z": 0.01}})
    options = {"prompt": model.tokenizer.ids(*likely), "penalize_prompt": True}
    assert search(model, beams=2, no_repeat_ngram=1, **options).texts == ["z"]


def test_with_every_token_banned_the_answer_ends_as_it_is():
    [answer] = search(Table({"*": {"a": 0.7, "b": 0.3}}), no_repeat_ngram=1, beams=1).answers
    assert (answer.text, answer.finish_reason) == ("ab", "length")
    assert answer.score == pytest.approx(math.log(0.7 * 0.3) / 2)


def test_with_every_first_token_banned_the_answer_is_empty():
    options = {"prompt": [1], "penalize_prompt": True, "no_repeat_ngram": 1}
    [answer] = search(script("a"), **options).answers
    assert (answer.token_ids, answer.finish_reason) == ([], "length")


@pytest.mark.parametrize(("prompt", "text"), [("", "aba"), ("ab", "aba"), ("ababab", "ababab")])
def test_a_run_may_come_as_often_as_the_prompt_has_it(prompt, text):
    loop = "ab" * 9
    model = Table({"|".join(loop[:n]): {loop[n]: 0.9, END: 0.1} for n in range(len(loop))})
    run = search(model, beams=1, prompt=model.tokenizer.ids(*prompt), no_repeat_ngram=2)
    assert run.texts == [text]


class TestAuto:
    WORDS = tuple(f" w{number:02}" for number in range(60))
    TOKENIZER = ToyTokenizer([*WORDS, *map(chr, range(33, 127))])

    def said(self, text, **task):
        """How much of `text` a model that wants to say it gets out."""
        model = Intent(self.TOKENIZER, text)
        answer = search(model, beams=1, no_repeat_ngram="auto", max_new_tokens=300, **task).texts[0]
        return text[: shared_length(answer, text)]

    def test_a_long_number_may_be_given_twice(self):
        text = " w01+4471-4471-0090-12 w02 w03+4471-4471-0090-12 w04"
        assert self.said(text) == text

    @pytest.mark.parametrize("words", [1, 5, 20])
    def test_a_loop_is_broken_once_its_allowance_is_spent(self, words):
        verse = "".join(self.WORDS[:words])
        assert len(self.said(verse * 30)) // len(" w00") == words + 7 + 4

    def test_the_allowance_grows_with_the_answer(self):
        text = "".join(map(chr, range(33, 127))) + "".join(self.WORDS + self.WORDS[:25])
        assert self.said(text) == text

    def test_a_number_is_not_cut_in_two(self):
        start = "".join(self.WORDS[:5]) + "+4471-4471-0090"
        assert self.said(start * 3) == start * 2

    def test_text_without_spaces_cannot_loop_either(self):
        assert self.said("3" * 200) == "3" * (8 + 48)

    def test_what_the_prompt_repeats_may_be_quoted(self):
        text = "".join(self.WORDS[:10]) * 8
        assert self.said(text, prompt=self.TOKENIZER.encode_fragment(text)) == text
