"""Warm equals cold, to the bit, and reads only what is new."""

import itertools
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from beamchat import Chatbot, UsageError
from beamchat.models.cache import cache as cache_module
from support.models import outcome, random_ids

SHORT = {"max_new_tokens": 10}
FULL_LENGTH = {"max_new_tokens": 20, "min_new_tokens": 20}


@pytest.fixture
def warm(tiny_model):
    """Makes an `ask` that answers on one bot, and checks each answer against a new bot's."""

    def load(**model_options):
        def ask(prompt, **options):
            result = ask.bot.generate(prompt, **SHORT | options)
            cold = Chatbot.load(tiny_model, **model_options).generate(prompt, **SHORT | options)
            assert cold.usage.reused_tokens == 0
            if model_options.get("backend") == "torch":  # its sums depend on the batch's shape
                assert [a.token_ids for a in result.answers] == [a.token_ids for a in cold.answers]
            else:
                assert outcome(result) == outcome(cold)
            return result

        ask.bot = Chatbot.load(tiny_model, **model_options)
        return ask

    return load


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_the_same_a_shorter_and_an_edited_prompt(warm, backend):
    ask, prompt = warm(backend=backend), tuple(random_ids(40))
    assert ask(prompt).usage.reused_tokens == 0
    assert ask(prompt).usage.reused_tokens == 39
    assert ask(prompt[:25]).usage.reused_tokens == 24
    assert ask((*prompt[:30], 3, *prompt[31:])).usage.reused_tokens == 30
    assert ask(prompt).usage.reused_tokens == 39


def test_prompts_match_on_ids_not_on_text(warm):
    ask = warm()
    ask("the quick bro", raw=True)
    assert ask("the quick brown fox", raw=True).usage.reused_tokens > 0
    ask("the quick brownie", raw=True)


@pytest.mark.parametrize("backend", ["native", "torch"])
@pytest.mark.parametrize("rank", range(4))
def test_the_next_turn_reuses_any_of_the_answers(warm, backend, rank):
    """Stop strings make answers finish early, at different steps and in different rows."""
    ask, prompt = warm(backend=backend), tuple(random_ids(12, seed=rank))
    answers = ask(prompt, top=5, stop=list("aeiou"), max_new_tokens=30).answers
    history = (*prompt, *answers[min(rank, len(answers) - 1)].token_ids)
    # An answer's last token was chosen, but never read.
    assert ask((*history, 7, 8)).usage.reused_tokens >= len(history) - 1


def test_the_least_recently_used_prompt_goes_first(warm):
    ask = warm(prefix_cache_mb=1)  # room for two of these besides the latest
    a, b, c, d = (tuple(random_ids(1200, seed)) for seed in range(4))
    for prompt in (a, b, c):
        ask(prompt)
    assert ask(a).usage.reused_tokens == 1199
    ask(d)
    assert ask(a).usage.reused_tokens == 1199
    assert ask(b).usage.reused_tokens == 0


def test_a_chat_goes_on_in_one_buffer(warm):
    ask, history = warm(), tuple(random_ids(10))
    for turn in range(5):
        history += (*ask(history).answers[0].token_ids, *random_ids(5, turn))
        assert len(ask.bot._engine.caches._idle) == 1


@pytest.mark.parametrize("kv_budget", [None, 48])
def test_an_interruption_at_any_line_leaves_the_reused_cache_sound(tiny_model, kv_budget):
    bot, prompt = Chatbot.load(tiny_model, kv_budget=kv_budget), tuple(random_ids(30))
    options = {"beams": 3, "max_lag": 2, "max_new_tokens": 16, "min_new_tokens": 16}
    expected = bot.generate(prompt, **options)
    longer = (*prompt, *expected.answers[0].token_ids)
    expected = Chatbot.load(tiny_model, kv_budget=kv_budget).generate(
        longer, **SHORT, beams=3, max_lag=2
    )

    def interrupting(lines):
        def trace(frame, event, _):
            if frame.f_code.co_filename != cache_module.__file__ or "<" in frame.f_code.co_name:
                return None
            if event == "line" and next(lines) == 0:
                raise KeyboardInterrupt
            return trace

        return trace

    for line in itertools.count(1, 13):
        sys.settrace(interrupting(itertools.count(-line)))
        try:
            bot.generate(prompt, **options)
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(None)
        assert outcome(bot.generate(longer, **SHORT, beams=3, max_lag=2)) == outcome(expected)
    assert line > 500


def test_a_stream_may_be_collected_while_a_cache_is_handed_out(tiny_model, monkeypatch):
    bot = Chatbot.load(tiny_model)
    streams = [bot.stream("hello", max_lag=0, **FULL_LENGTH)]
    next(streams[0])
    allocate = bot._engine.model.init_cache
    monkeypatch.setattr(bot._engine.model, "init_cache", lambda *a: streams.clear() or allocate(*a))
    bot.generate((5, 6), **SHORT)
    assert bot.generate("hello", **SHORT).usage.reused_tokens > 5


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_rows_that_begin_alike_hold_one_copy(tiny_model, backend):
    bot, head = Chatbot.load(tiny_model, backend=backend), tuple(random_ids(600))
    prompts = [(*head, *random_ids(5, seed)) for seed in range(1, 9)]
    together = [result.answers[0].token_ids for result in bot.batch(prompts, **SHORT)]
    solo = [Chatbot.load(tiny_model, backend=backend).generate(p, **SHORT) for p in prompts]
    assert together == [result.answers[0].token_ids for result in solo]
    buffers = {buffer for cache in bot._engine.caches._idle for buffer in cache.buffers}
    assert len(buffers) == 8
    assert sum(buffer.touched for buffer in buffers) < 600 + 8 * 60


@pytest.mark.parametrize("prefix_cache_mb", [0, 256])
@settings(max_examples=8)
@given(
    st.lists(
        st.tuples(st.integers(0, 99), st.integers(0, 100), st.integers(1, 150)),
        min_size=12,
        max_size=12,
    )
)
def test_any_family_of_prompts_is_answered_as_if_each_were_alone(
    tiny_model, prefix_cache_mb, edits
):
    """Each prompt is some of an earlier one, and then new tokens; half of the time, nearly all."""
    prompts = [tuple(random_ids(200))]
    for seed, (parent, percent, more) in enumerate(edits, 1):
        before = prompts[-1] if parent % 2 else prompts[parent % len(prompts)]
        kept = len(before) - 1 if parent % 2 else len(before) * percent // 100
        prompts.append((*before[:kept], *random_ids(more, seed)))
    bot = Chatbot.load(tiny_model, prefix_cache_mb=prefix_cache_mb)
    solo = [outcome(Chatbot.load(tiny_model).generate(prompt, **SHORT)) for prompt in prompts]
    assert list(map(outcome, bot.batch(prompts, batch_size=3, **SHORT))) == solo
    assert [outcome(bot.generate(prompt, **SHORT)) for prompt in prompts[::-1]] == solo[::-1]


def test_a_chain_of_more_segments_than_the_kernels_take(warm):
    ask, prompt = warm(), ()
    for seed in range(10):
        prompt = (*prompt[:-2], *random_ids(80, seed))
        assert ask(prompt).usage.reused_tokens == len(prompt) - 80


class TestBudget:
    @pytest.mark.parametrize("backend", ["native", "torch"])
    @pytest.mark.parametrize("options", [{"max_lag": 4}, {"beams": 2, "groups": 2}], ids=str)
    def test_a_chat_runs_past_the_context_in_one_buffer(self, warm, backend, options):
        ask, history = warm(kv_budget=128, backend=backend), tuple(random_ids(2100))
        buffers, reused = set(), 0
        for turn in range(4):
            result = ask(history, **FULL_LENGTH | options)
            assert "forgotten" in result.notices[0]
            history += (*result.answers[0].token_ids, *random_ids(5, turn))
            reused += result.usage.reused_tokens
            [cache] = ask.bot._engine.caches._idle
            buffers.add(cache)
        assert [cache.kv.shape[3] for cache in buffers] == [128]
        assert reused > 3 * 2100

    def test_it_is_exact_until_it_is_full(self, tiny_model):
        prompt, greedy = tuple(random_ids(44)), {"beams": 1, **FULL_LENGTH}
        exact = Chatbot.load(tiny_model).generate(prompt, **greedy)
        roomy, tight = (
            Chatbot.load(tiny_model, kv_budget=n).generate(prompt, **greedy) for n in (64, 56)
        )
        assert (outcome(roomy), roomy.notices) == (outcome(exact), [])
        assert outcome(tight) != outcome(exact)

    def test_going_back_before_what_was_forgotten_reads_again(self, warm):
        ask, prompt = warm(kv_budget=64), tuple(random_ids(300))
        ask(prompt, beams=1)
        assert ask(prompt[:150], beams=1).usage.reused_tokens == 4
        ask(prompt, beams=2)

    def test_the_system_prompt_is_kept(self, tiny_model):
        def logprob(system, opening):
            bot = Chatbot.load(tiny_model, kv_budget=96, system="one two three " * 4 + system)
            return bot.generate(opening + " the fox" * 400, choice="a", beams=1).answers[0].logprob

        assert logprob("hello", "one") == pytest.approx(logprob("hello", "two"), abs=1e-5)
        assert logprob("hello", "one") != pytest.approx(logprob("world", "one"), abs=1e-3)

    def test_no_budget_fits_a_system_prompt_longer_than_the_context(self, tiny_model):
        with pytest.raises(UsageError, match=r"context of 2,048(.|\n)*system prompt"):
            Chatbot.load(tiny_model, kv_budget=10**5, system="fox " * 3000).generate("hello")

    def test_a_search_that_cannot_fit_names_the_budget_that_would(self, tiny_model):
        options = {"top": 3, "max_new_tokens": 40}
        with pytest.raises(UsageError, match="at least") as refusal:
            Chatbot.load(tiny_model, kv_budget=64).generate((5,) * 500, **options)
        enough = int(str(refusal.value).split("at least ")[1].split(",")[0])
        assert Chatbot.load(tiny_model, kv_budget=enough).generate((5,) * 500, **options).answers
