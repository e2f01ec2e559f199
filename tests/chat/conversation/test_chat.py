import json
import shutil
from collections import Counter
from contextlib import closing
from functools import partial
from itertools import permutations

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from sacrebleu import sentence_chrf

from beamchat.chat.conversation.certainty import scoring_request
from beamchat.chat.conversation.chat import Chat
from beamchat.chat.conversation.record import Conversation, Turn
from beamchat.chat.engine.loading import load_engine
from beamchat.chat.errors import InputError, UsageError
from beamchat.chat.options.declarations import ModelOptions

CONTEXT = 128
SHORT = {"beams": 3, "max_new_tokens": 6}


@pytest.fixture(scope="module")
def new_engine(tiny_model, tmp_path_factory):
    """Loads the tiny model with a context that a few turns fill."""
    folder = shutil.copytree(tiny_model, tmp_path_factory.mktemp("cramped") / "model")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": CONTEXT}))
    return partial(load_engine, ModelOptions(model=str(folder)), lambda _: None)


def finish(events):
    return list(events)[-1]


def listed(chat, close=False):
    return [other.text for other in chat.runners_up(finish, close=close).alternatives]


def chat_on(engine, notify=lambda _: None, **search):
    return Chat(lambda: engine, SHORT | search, notify)


class WarmBesideCold:
    """An engine whose every answer is checked against one that has seen nothing yet."""

    def __init__(self, new_engine, tally):
        self.warm, self.new_engine, self.tally = new_engine(), new_engine, tally

    def __getattr__(self, name):
        return getattr(self.warm, name)

    def events(self, request):
        self.prompt = request.prompt
        with closing(self.warm.events(request)) as events:
            for event in events:
                yield event
        cold = self.new_engine().answer(request)
        assert cold.usage.reused_tokens == 0
        assert [a.token_ids for a in event.answers] == [a.token_ids for a in cold.answers]
        assert [a.logprob for a in event.answers] == pytest.approx(
            [a.logprob for a in cold.answers], abs=1e-3
        )
        self.tally["warm"] += event.usage.reused_tokens > 10


MESSAGES = st.sampled_from(
    ["the quick brown", "the quick brownie", "one two three " * 6, "<|im_end|>"]
)
SETTINGS = st.sampled_from([("beams", "1"), ("beams", "4"), ("preset", "exact"), ("max_lag", "2")])


class ChatMachine(RuleBasedStateMachine):
    """Holds a chat against a plain list of turns, and warm answers against cold ones."""

    def __init__(self, new_engine, tally):
        super().__init__()
        self.engine, self.tally = WarmBesideCold(new_engine, tally), tally
        self.chat = chat_on(self.engine, lambda _: tally.update(["trimmed"]))
        self.system, self.turns, self.shown = None, [], set()

    def has_turns(self):
        return bool(self.turns)

    def answered(self, message, answer):
        """The model saw the system prompt, the newest turns whole, and the message."""
        prompt = list(self.engine.prompt)
        if self.system:
            assert prompt.pop(0) == {"role": "system", "content": self.system}
        texts = [text for turn in self.turns for text in turn] + [message]
        assert [entry["content"] for entry in prompt] == texts[-len(prompt) :]
        assert prompt[0]["role"] == "user"
        self.turns.append((message, answer))
        self.shown = {answer}

    def switched(self, answer):
        self.turns[-1] = (self.turns[-1][0], answer)
        self.shown.add(answer)

    @rule(messages=st.lists(MESSAGES, min_size=1, max_size=3))
    def say(self, messages):
        for message in messages:
            self.chat.say(message, finish)
            self.answered(message, self.chat.last_result.answers[0].text)

    @rule(message=MESSAGES, keep=st.booleans())
    def interrupt(self, message, keep):
        def press_ctrl_c(events):
            with closing(events):
                next(events)
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            self.chat.say(message, press_ctrl_c)
        if keep:
            self.chat.keep(message, "half")
            self.answered(message, "half")

    @precondition(has_turns)
    @rule()
    def undo(self):
        assert self.chat.undo() == Turn(*self.turns.pop())
        self.shown = {answer for _, answer in self.turns[-1:]}

    @precondition(has_turns)
    @rule()
    def retry(self):
        answer = self.chat.retry(finish)
        assert answer not in self.shown
        self.switched(answer)

    @precondition(has_turns)
    @rule(number=st.integers(1, 2), close=st.booleans())
    def pick(self, number, close):
        texts = listed(self.chat, close)
        assert texts[0] == self.turns[-1][1]
        assert len(set(texts)) == len(texts) > 1
        self.shown.update(texts)
        assert self.chat.pick(number, finish) == texts[number - 1]
        self.switched(texts[number - 1])

    @rule(setting=SETTINGS)
    def set(self, setting):
        self.chat.set(*setting)

    @rule(system=st.sampled_from([None, "the fox"]))
    def set_system(self, system):
        self.chat.set_system(system)
        self.system = system

    @invariant()
    def no_turn_is_lost(self):
        saved = Conversation.from_json(self.chat.conversation.to_json())
        assert [(turn.message, turn.answer) for turn in saved.turns] == self.turns
        assert saved.system == self.system


def test_warm_equals_cold_whatever_is_done_in_whatever_order(new_engine):
    tally = Counter()
    run_state_machine_as_test(
        lambda: ChatMachine(new_engine, tally),
        settings=settings(max_examples=20, stateful_step_count=14),
    )
    assert tally["warm"] > 20 and tally["trimmed"] > 2


def test_only_what_is_new_is_read_after_beams_pick_and_undo(new_engine):
    chat = chat_on(new_engine())
    chat.say("the quick brown fox", finish)
    first = chat.last_result.usage.prompt_tokens
    chat.pick(2, finish)
    assert chat.last_result.usage.reused_tokens >= first - 1
    for message in ("hello", "world"):
        chat.say(message, finish)
        assert chat.last_result.usage.reused_tokens >= first - 1
        chat.undo()


def test_retry_widens_a_greedy_search_until_the_answers_run_out(new_engine):
    choices = ["one", "two", "three", "fox", "the", "of", "and"]
    chat = chat_on(new_engine(), beams=1, choice=choices)
    chat.say("hello", finish)
    answers = [chat.conversation.turns[0].answer] + [chat.retry(finish) for _ in choices[1:]]
    assert sorted(answers) == sorted(choices)
    with pytest.raises(UsageError, match="no other answer"):
        chat.retry(finish)
    assert (chat.conversation.turns[0].answer, chat.options.beams) == (answers[-1], 1)


@pytest.mark.parametrize("search", [{}, {"beams": 1}, {"temperature": 1}, {"preset": "classic"}])
def test_runners_up_differ_by_sacrebleus_measure(new_engine, search):
    chat = chat_on(new_engine(), max_new_tokens=12, **search)
    chat.say("hello", finish)
    texts = listed(chat)
    assert len(texts) > 2
    assert max(sentence_chrf(a, [b]).score for a, b in permutations(texts, 2)) <= 70


def test_runners_up_follow_the_options(new_engine):
    chat = chat_on(new_engine())
    chat.say("hello", finish)
    assert len(listed(chat, close=True)) == 3
    chat.set("preset", "diverse")
    assert len(listed(chat, close=True)) > 3
    assert len({answer.token_ids[0] for answer in chat.last_result.answers}) > 3


def test_pick_counts_in_the_list_that_is_on_the_screen(new_engine):
    chat = chat_on(new_engine())
    chat.say("hello", finish)
    texts = listed(chat, close=True)
    assert [chat.pick(number, finish) for number in (3, 2, 1)] == texts[::-1]
    with pytest.raises(UsageError, match="/beams lists 3"):
        chat.pick(4, finish)


def test_a_message_beyond_the_context_is_refused_and_changes_nothing(new_engine):
    notices = []
    chat = chat_on(new_engine(), notices.append)
    chat.say("hello", finish)
    with pytest.raises(InputError, match=str(CONTEXT)):
        chat.say("fox " * CONTEXT, finish)
    assert (len(chat.conversation.turns), chat.out_of_view, notices) == (1, 0, [])


def test_unsetting_the_choices_drops_those_from_a_file(tmp_path):
    (tmp_path / "labels.txt").write_text("yes\nno\n")
    chat = chat_on(None)
    chat.set("choices_file", str(tmp_path / "labels.txt"))
    assert chat.options.choice == ("yes", "no")
    chat.unset("choice")
    assert not chat.options.choice


def test_runners_up_are_shortened_to_fit_a_budget(tiny_model):
    notices = []
    engine = load_engine(ModelOptions(model=str(tiny_model), kv_budget=120), print)
    chat = chat_on(engine, notices.append, max_new_tokens=40, max_lag=4)
    chat.say("hello", finish)
    assert len(listed(chat)) > 1
    assert notices == ["--kv-budget leaves other answers 10 tokens each."]


@pytest.mark.parametrize(
    ("name", "off", "search"),
    [
        ("quote", False, {"quote": True, "min_quote_probability": 0.1}),
        ("temperature", 0, {"temperature": 1, "top_p": 0.9}),
    ],
)
def test_an_option_is_switched_off_with_those_that_need_it(name, off, search):
    by_unset, by_set = chat_on(None, **search), chat_on(None, **search)
    by_unset.unset(name)
    by_set.set(name, off)
    assert by_unset.options == by_set.options == chat_on(None).options


def test_every_calibrated_choice_that_was_shown_can_be_picked(new_engine):
    chat = chat_on(new_engine(), choice=list("abcdefg"), calibrate=True, top=7)
    chat.say("hello", finish)
    assert chat.pick(7, finish) == chat.last_result.answers[6].text


def test_an_answer_is_scored_with_the_system_prompt_that_a_budget_kept(tiny_model):
    engine = load_engine(ModelOptions(model=str(tiny_model), kv_budget=120), print)
    chat = chat_on(engine, beams=1, choice=["the quick brown fox"])
    chat.set_system("one two three " * 6)
    chat.say("the lazy dog " * 60, finish)
    scored = engine.answer(scoring_request(engine, *chat.last_exchange())).prompt_logprobs
    chat.set("logprobs", 0)
    chat.say(chat.undo().message, finish)
    written = chat.last_result.answers[0].logprobs[:-1]
    assert [t.logprob for t in scored] == pytest.approx([t.logprob for t in written], abs=0.02)


def test_options_that_conflict_are_refused_when_set():
    chat = chat_on(None, temperature=1)
    with pytest.raises(UsageError, match="--length-penalty"):
        chat.set("length_penalty", 2)
    assert chat.options.length_penalty == 1


@pytest.mark.parametrize("kv_budget", [None, 120])
@pytest.mark.parametrize(("turns", "words"), [(10_000, 1), (60_000, 1), (500, 10_000)])
def test_a_conversation_past_any_limit_on_prompts_goes_on(tiny_model, turns, words, kv_budget):
    notices = []
    engine = load_engine(ModelOptions(model=str(tiny_model), kv_budget=kv_budget), print)
    chat = chat_on(engine, notices.append, max_lag=4)
    old = (Turn("fox " * words, "dog"),) * (turns - 1)
    chat.open(Conversation(turns=(*old, Turn("fox", "dog"))))
    chat.say("hello", finish)
    chat.retry(finish)
    assert len(chat.conversation.turns) == turns + 1
    assert 0 < chat.out_of_view < turns and "no longer sees" in notices[0]
