import gc
import weakref
from collections import Counter

import numpy as np
import pytest
from scipy.stats import beta

from beamchat import Chatbot, UsageError
from beamchat.chat.options.declarations import SearchOptions
from beamchat.chat.results import Answer
from beamchat.chat.search import start_search
from beamchat.chat.search.candidates.conclusion import gist
from beamchat.chat.search.candidates.poll import Ballot, Poll, _confidence
from beamchat.chat.search.candidates.working import PREFACE
from beamchat.chat.search.protocol import ReasoningBlock
from beamchat.models.logits import Logits
from support import toy
from support.models import outcome

# The likeliest text is wrong, and most of the probability is on ways to the right conclusion.
SUMS = {"a: 96": 0.25, "b: 100": 0.19, "c: $100": 0.19, "d: 100.00": 0.19, "e: 100 euros": 0.18}
SOLVER = toy.Speaker(SUMS, {text: text[3:] for text in SUMS})
MAY_REASON = ReasoningBlock(start="<think>", end="</think>", markers=(), opened=False, budget=None)
POET = toy.Speaker({"roses": 0.4, "violets": 0.3, "daisies": 0.3})


def vote(model=SOLVER, **options):
    return toy.search(model, **{"vote": True, "beams": 5, **options})


def test_the_commonest_conclusion_beats_the_likeliest_text():
    assert toy.search(SOLVER, beams=1).texts == ["a: 96"]
    winners = [vote(seed=seed, tries=16).answers[0] for seed in range(10)]
    assert sum("100" in answer.conclusion for answer in winners) >= 9
    assert all(answer.text.endswith(answer.conclusion) for answer in winners)


@pytest.mark.parametrize("seed", range(6))
def test_agreement_is_a_count_of_the_candidates_that_were_shown(seed):
    run = vote(seed=seed, top=5)
    shown = Counter("96" in each.text for each in run.progress[-1].candidates)
    assert {"96" in a.text: a.agreement for a in run.answers} == {
        is_wrong: count / 5 for is_wrong, count in shown.items()
    }
    assert run.answers[0].agreement >= run.answers[-1].agreement
    assert len(run.search.votes) == 5


def test_candidates_are_independent_draws_from_the_model():
    model = toy.Speaker({"x": 0.7, "y": 0.3})
    votes = [
        each
        for seed in range(8)
        for each in vote(model, choice=["x", "y"], beams=50, temperature=1, seed=seed).search.votes
    ]
    assert votes.count("x") / len(votes) == pytest.approx(0.7, abs=0.06)


def test_the_first_candidate_is_the_greedy_answer():
    assert {vote(seed=seed, beams=1).texts[0] for seed in range(5)} == {"a: 96"}


@pytest.mark.parametrize(
    ("chance", "options", "winner"),
    [
        (1e-4, {}, "9"),
        (1e-4, {"reasoning": MAY_REASON}, "9"),
        (1e-8, {}, "7"),
        (1e-4, {"stop": "\n"}, "7"),
        (1e-4, {"begins_turn": False}, "7"),
    ],
)
def test_candidates_show_their_working_where_the_model_finds_that_plausible(
    chance, options, winner
):
    texts = {"I guess 7": 1.0, f"{PREFACE}4 + 5 = 9": chance}
    model = toy.Speaker(texts, {text: text[-1] for text in texts})
    run = vote(model, **{"begins_turn": True, "max_new_tokens": 200, **options})
    assert run.texts == [text for text in texts if text.endswith(winner)]
    assert run.search.votes == [winner] * 4 + ["7"]


def test_a_candidate_that_is_cut_off_does_not_vote():
    texts = {"a long way round to 7": 0.8, "b: 9": 0.2}
    model = toy.Speaker(texts, {text: text[-1] for text in texts})
    run = vote(model, beams=20, max_new_tokens=8)
    states = Counter(each.state for each in run.progress[-1].candidates)
    assert states["cut off"] > states["finished"] > 0
    assert (run.answers[0].conclusion, run.answers[0].agreement) == ("9", states["finished"] / 20)
    assert "No candidate finished" in vote(model, max_new_tokens=2).search.notices[0]


def test_an_open_ended_request_has_no_vote_and_spends_no_further_tries():
    run = vote(POET, tries=50)
    assert (run.answers[0].agreement, run.answers[0].conclusion) == (None, None)
    assert run.texts[0].encode() in POET.texts
    assert "open-ended" in run.search.notices[0]
    assert len(run.progress[-1].candidates) < 15


@pytest.mark.parametrize(("asked", "conclusion"), [("A poem.", None), ("Is it red?", "Yes")])
def test_a_yes_is_a_conclusion_only_to_a_question(asked, conclusion):
    model = toy.Speaker({"roses": 1.0}, {"roses": "Yes"})
    prompt = model.tokenizer.encode_fragment(asked)
    assert vote(model, prompt=prompt).answers[0].conclusion == conclusion


def test_a_clear_vote_stops_early():
    sure = toy.Speaker({"a: 7": 0.5, "b: 7": 0.5}, {"a: 7": "7", "b: 7": "7"})
    assert vote(sure, tries=50).search.votes == ["7"] * 5


def test_quick_guesses_do_not_end_a_vote_before_the_first_candidates_have():
    texts = {"7": 0.4, "work " * 30 + "9": 0.6}
    run = vote(toy.Speaker(texts, {t: t[-1] for t in texts}), tries=50, max_new_tokens=200)
    assert {each.state for each in run.progress[-1].candidates[:5]} == {"finished"}


def test_a_straggler_that_cannot_change_the_winner_is_cut_off_and_counts_against_it():
    texts = {"a: 7": 0.75, "and so on " * 12 + "7": 0.25}
    model, options = toy.Speaker(texts, dict.fromkeys(texts, "7")), {"max_new_tokens": 200}
    runs = {seed: vote(model, seed=seed, **options) for seed in range(8)}
    seed = next(seed for seed, run in runs.items() if run.answers[0].agreement == 0.8)
    states = Counter(each.state for each in runs[seed].progress[-1].candidates)
    assert states == {"finished": 4, "cut off": 1} and len(runs[seed].progress) < 100
    assert vote(model, seed=seed, min_agreement=1, **options).answers[0].agreement == 1


@pytest.mark.parametrize(("stated", "is_certain"), [(2, False), (3, True)])
def test_no_winner_is_certain_while_a_straggler_could_make_the_vote_open_ended(stated, is_certain):
    poll = Poll(SearchOptions.of({"vote": True, "beams": 5}))
    answer = Answer(text="a", token_ids=[], logprob=0, score=0, finish_reason="stop")
    poll.ballots += [Ballot(answer, "7")] * stated + [Ballot(answer)] * (4 - stated)
    assert poll.is_certain(to_come=1) == is_certain
    poll.ballots.append(Ballot(answer))
    assert (poll.answers()[0].conclusion == "7") == is_certain


@pytest.mark.parametrize(("first", "second"), [(1, 0), (4, 0), (5, 3), (9, 2)])
def test_confidence_is_the_beta_distributions(first, second):
    assert _confidence(first, second) == pytest.approx(beta.sf(0.5, first + 1, second + 1))


def test_below_the_least_agreement_the_answer_is_empty():
    agreement = vote(beams=10).answers[0].agreement
    assert vote(beams=10, min_agreement=agreement).texts != [""]
    run = vote(beams=10, min_agreement=agreement + 0.01)
    assert (run.texts, run.answers[0].agreement) == ([""], agreement)
    assert "--min-agreement" in run.search.notices[0]


def test_json_values_are_grouped_whatever_their_spelling():
    model = toy.Speaker({"[1]": 0.3, "[1.0]": 0.3, "[2]": 0.4})
    schema = {"type": "array", "items": {"type": "number"}}
    run = vote(model, json_schema=schema, beams=60, top=3, temperature=1)
    assert [text[:2] for text in run.texts] == ["[1", "[2"]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("$1,200.50", "1200.5 dollars"),
        ("Canberra", "canberra."),
        ("The Nile", "Nile"),
        ("three letters", "3"),
        ("１２", "12"),
    ],
)
def test_spellings_of_one_conclusion(one, other):
    assert gist(one) == gist(other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("-4", "4"),
        ("3 March", "3 April"),
        ("5 million", "5"),
        ("C", "C++"),
        ("1/2", "12"),
        ("Apollo 11", "Soyuz 11"),
        ("A", "B"),
    ],
)
def test_different_conclusions(one, other):
    assert gist(one) != gist(other)


def test_a_finished_vote_keeps_no_pass_alive_until_a_garbage_collection():
    passes = []

    def logits_of(count):
        passes.append(weakref.ref(values := np.zeros((count, SOLVER.tokenizer.size), np.float32)))
        return Logits(values, np.zeros(count))

    task = toy.task_for(SOLVER, check=lambda _: True, code=True, min_new_tokens=5, max_new_tokens=9)
    search, count = start_search(task), 1
    gc.disable()
    try:
        while count := sum(map(len, search.advance(logits_of(count)).tokens)):
            pass
        assert len(passes) > 3 and not any(each() is not None for each in passes)
    finally:
        gc.enable()


def test_a_vote_is_the_same_alone_in_a_batch_and_again(tiny_model):
    bot, prompts = Chatbot.load(tiny_model), ["one", "two three", "the fox"]
    options = {"vote": True, "beams": 3, "tries": 7, "top": 2, "regex": "[a-c]{2}"}
    alone = [bot.generate(prompt, **options) for prompt in prompts]
    together = list(Chatbot.load(tiny_model).batch(prompts, **options))
    assert [(outcome(r), r.votes) for r in alone] == [(outcome(r), r.votes) for r in together]
    assert all(result.answers[0].agreement for result in alone)


@pytest.mark.parametrize(
    "options",
    [
        {"tries": 3},
        {"min_agreement": 0.5},
        {"check_timeout": 1},
        {"vote": True, "groups": 5},
        {"vote": True, "require": "x"},
        {"vote": True, "tries": 2, "top": 3},
        {"code": True, "regex": "x"},
    ],
    ids=str,
)
def test_what_cannot_be_honoured_is_refused(options):
    with pytest.raises(UsageError, match=list(options)[-1].replace("_", "-")):
        toy.task_for(SOLVER, **options)
