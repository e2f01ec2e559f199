import math

import pytest

from beamchat.chat.errors import ConstraintError
from beamchat.chat.search import ChoiceScorer, calibration
from support.toy import END, Noise, Table, ToyTokenizer, drive, rescore, search, task_for

WORDS = ToyTokenizer(["<end2>", "yes", "no", " way", "ha", " ha", " ", "maybe", "!"])
CHOICES = ["yes", "no", "no way"]


def exact(model, choice):
    tokens = model.tokenizer.encode_fragment(choice)
    return max(rescore(model, [*tokens, end]) for end in model.tokenizer.end_ids)


@pytest.mark.parametrize("beams", [3, 8])
@pytest.mark.parametrize("seed", range(8))
def test_only_the_choices_come_back_ranked_by_total_logprob(seed, beams):
    model = Noise(WORDS, seed)
    answers = search(model, choice=CHOICES, beams=beams, top=beams).answers
    assert [a.text for a in answers] == sorted(CHOICES, key=lambda c: -exact(model, c))
    whole = sum(math.exp(exact(model, choice)) for choice in CHOICES)
    for answer in answers:
        assert answer.probability == pytest.approx(math.exp(answer.logprob) / whole, rel=1e-4)


def test_the_best_choice_has_its_share_though_it_alone_is_returned():
    [best] = search(Table({"": {"yes": 0.6, "no": 0.2}}), choice=["yes", "no"]).answers
    assert (best.text, best.probability) == ("yes", pytest.approx(0.75))


def test_the_only_choice_beats_the_ngram_block_in_one_forced_step():
    run = search(Noise(WORDS), choice="ha ha ha ha", no_repeat_ngram=2)
    assert run.texts == ["ha ha ha ha"]
    assert [len(step.tokens[0]) for step in run.steps[:-1]] == [4]


def test_a_choice_longer_than_one_step_can_force_still_beats_the_ngram_block():
    choice = "ha" + " ha" * 50
    assert search(Noise(WORDS), choice=choice, no_repeat_ngram=2, max_new_tokens=60).texts == [
        choice
    ]


def test_the_dummy_space_is_spelled_and_dropped():
    [answer] = search(Noise(WORDS), choice="ha", strip_space=True).answers
    assert (answer.text, answer.token_ids[:1]) == ("ha", WORDS.ids(" ha"))


def test_improbable_choices_bring_a_notice():
    model = Table({"": {"maybe": 0.9, "yes": 1e-5, "no": 1e-6}})
    [notice] = search(model, choice=["yes", "no"]).search.notices
    assert "improbable" in notice
    assert search(model, choice=["yes", "maybe"]).search.notices == []


def test_a_choice_that_could_never_be_given_is_an_error():
    with pytest.raises(ConstraintError, match="can't spell 'zebra'"):
        search(Noise(WORDS), choice=["yes", "zebra"])
    with pytest.raises(ConstraintError, match="takes 3 tokens"):
        search(Noise(WORDS), choice=CHOICES, max_new_tokens=2)


@pytest.mark.parametrize(("step_tokens", "steps"), [(512, 2), (4, 4), (1, 6)])
def test_the_scorer_gives_every_choice_its_exact_logprob(monkeypatch, step_tokens, steps):
    monkeypatch.setattr(calibration, "MAX_STEP_TOKENS", step_tokens)
    model, choices = Noise(WORDS, padding=3), ["ha ha ha", *CHOICES, "maybe!"]
    run = drive(ChoiceScorer(task_for(model, choice=choices, calibrate=True, top=9)), model)
    assert run.search.logprobs == pytest.approx([exact(model, c) for c in choices], abs=1e-4)
    assert len(run.steps) == steps


def test_calibration_subtracts_the_bias():
    blank = Table({"": {"yes": 0.9, "no": 0.1}, "*": {END: 1.0}})
    model = Table({"": {"yes": 0.6, "no": 0.4}, "*": {END: 1.0}})
    options = {"choice": ["yes", "no"], "calibrate": True, "beams": 1, "top": 2}
    baseline = drive(ChoiceScorer(task_for(blank, **options)), blank).search.logprobs
    no, yes = search(model, baseline=baseline, **options).answers
    assert (no.text, yes.text) == ("no", "yes")
    assert no.score == pytest.approx(math.log(4), abs=1e-5)
    assert no.probability == pytest.approx(4 / (4 + 2 / 3), abs=1e-5)
