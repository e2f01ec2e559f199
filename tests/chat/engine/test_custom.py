"""A user's own module, through `Chatbot`. The oracle is its forward pass, without any cache."""

import copy
import itertools
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from beamchat import Chatbot, InputError, ModelError, UsageError
from beamchat.chat.engine.request import Request
from beamchat.chat.options.declarations import SearchOptions
from docs.scripts.train_tiny import Tiny
from support.checkpoints import VOCABULARY, save_tokenizer

END_IDS = (2, 4)  # </s> and <|im_end|>
CHOICES = ["one", "one two three", "the quick brown fox", "hello world", "hello fox of the"]


class Recurrent(nn.Module):
    """Any token read twice, skipped or given to the wrong row spoils its state for good."""

    context = 64

    def __init__(self):
        super().__init__()
        self.embeddings = nn.Embedding(VOCABULARY, 16)
        self.gru = nn.GRU(16, 16, batch_first=True)
        self.head = nn.Sequential(nn.Dropout(0.5), nn.Linear(16, VOCABULARY))
        nn.init.normal_(self.head[1].weight)

    def forward(self, tokens):
        return self.head(self.gru(self.embeddings(tokens))[0])

    def init_cache(self, rows, length):
        return {"state": self.embeddings.weight.new_zeros(rows, 16)}

    def prefill(self, tokens, cache):
        outputs, _ = self.gru(self.embeddings(tokens), cache["state"][None])
        return self.head(cache["state"].copy_(outputs[:, -1]))

    def decode_step(self, tokens, position, cache):
        return Recurrent.prefill(self, tokens[:, None], cache)


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizer")
    save_tokenizer(folder)
    return folder / "tokenizer.model"


@pytest.fixture(params=[Tiny, Recurrent])  # Tiny's logits are wider than the tokenizer
def module(request):
    torch.manual_seed(0)
    return request.param()  # in training mode, with dropout


@pytest.fixture
def bot(module, tokenizer):
    return Chatbot(module, tokenizer, chat_template="chatml-compact")


@pytest.fixture
def logprobs(module):
    """After each of the tokens, from scratch."""
    oracle = copy.deepcopy(module).eval().requires_grad_(False)
    return lambda ids: oracle(torch.tensor([ids]))[0].log_softmax(-1)


@pytest.fixture
def rescore(bot, logprobs):
    def rescore(prompt, answer):
        ids = bot.tokenize(prompt)
        rows = logprobs(ids + answer[:-1])[len(ids) - 1 :]
        return sum(float(row[token]) for row, token in zip(rows, answer, strict=True))

    return rescore


@pytest.mark.parametrize(
    "options",
    [
        {"beams": 1},
        {"beams": 5, "max_lag": 2},
        {"beams": 6, "top": 6, "groups": 3},
        {"beams": 4, "top": 4, "temperature": 1.0},
        {"beams": 4, "top": 4, "choice": CHOICES},
        {"beams": 4, "top": 4, "regex": "(one two|a)( quick brown fox| is)[a-c]{2} hello world"},
        {"beams": 8, "top": 8, "require": ["brown fox"]},
        {"beams": 4, "quote": True},
    ],
    ids=lambda options: list(options)[-1],
)
def test_every_search_reports_the_modules_own_logprobs(bot, rescore, options):
    prompt = "the quick brown fox"
    answers = bot.generate(prompt, max_new_tokens=30, **options).answers
    assert len(answers) >= min(options.get("top", 1), 2)
    for answer in answers:
        assert answer.logprob == pytest.approx(rescore(prompt, answer.token_ids), abs=1e-3)
        assert max(answer.token_ids) < VOCABULARY
        assert re.fullmatch(options.get("regex", "(?s).*"), answer.text)


def test_a_wide_search_equals_brute_force_with_the_users_functions(bot, rescore):
    allowed = [300, 310, 320]

    def penalty_fn(tokens, scores):
        return np.where(np.isin(np.arange(len(scores)), allowed), scores, -np.inf)

    answers = bot.generate(
        "hello",
        preset="exact",
        beams=27,
        top=27,
        max_new_tokens=3,
        penalty_fn=penalty_fn,
        score_fn=lambda total, length: total + 10 * length,
    ).answers
    scores = {ids: rescore("hello", list(ids)) + 30 for ids in itertools.product(allowed, repeat=3)}
    assert {tuple(a.token_ids): a.score for a in answers} == pytest.approx(scores, abs=1e-3)
    assert tuple(answers[0].token_ids) == max(scores, key=scores.get)


def test_calibration_subtracts_the_blank_prompts_score(bot, rescore, monkeypatch):
    # Several steps, so that the prompt's row has to rest between them.
    monkeypatch.setattr("beamchat.chat.search.calibration.MAX_STEP_TOKENS", 6)
    answers = bot.generate("hello", choice=CHOICES, calibrate=True, top=5).answers
    assert sorted(answer.text for answer in answers) == sorted(CHOICES)
    for answer in answers:
        real, blank = (
            max(rescore(prompt, [*answer.token_ids[:-1], end]) for end in END_IDS)
            for prompt in ("hello", "N/A")
        )
        assert answer.score == pytest.approx(real - blank, abs=1e-3)


def test_batches_streams_and_threads_answer_alike(bot):
    prompts = ["hello", "the quick brown fox is one of two", "a", "one two"]
    options = {"beams": 3, "max_new_tokens": 8}
    alone = [bot.generate(prompt, **options).answers for prompt in prompts]
    assert len({answers[0].logprob for answers in alone}) == len(prompts)
    assert [result.answers for result in bot.batch(prompts, batch_size=3, **options)] == alone
    with ThreadPoolExecutor(4) as pool:
        texts = pool.map(lambda prompt: "".join(bot.stream(prompt, **options)), prompts)
    assert list(texts) == [answers[0].text for answers in alone]


def test_the_context_bounds_prompt_and_answer(bot, module):
    result = bot.generate((300,) * 60, min_new_tokens=4)
    assert len(result.answers[0].token_ids) == module.context - 60
    assert (result.model, result.backend) == (type(module).__name__, "torch-cpu")
    with pytest.raises(InputError, match="context holds 64"):
        bot.generate((300,) * 64)
    with pytest.raises(InputError, match="outside"):
        bot.generate((VOCABULARY,))


def test_the_module_is_left_as_it_was_between_steps_and_after_a_failure(bot, module):
    module.embeddings.eval()
    modes = [part.training for part in module.modules()]
    weights, seed = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    pieces = bot.stream("hello", beams=1, min_new_tokens=8)
    next(pieces)
    assert [part.training for part in module.modules()] == modes
    assert module.training and torch.is_grad_enabled()

    module.decode_step = lambda tokens, position, cache: 1 / 0
    with pytest.raises(ZeroDivisionError):
        list(pieces)
    assert [part.training for part in module.modules()] == modes
    torch.testing.assert_close(module.state_dict(), weights, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), seed)


def test_sixteen_bit_weights(tokenizer):
    bot = Chatbot(Tiny().bfloat16(), tokenizer)
    assert bot.generate("hello", choice=CHOICES).answers[0].text in CHOICES


def test_prompt_options_apply(tokenizer):
    told = Chatbot(Recurrent(), tokenizer, system="a fox", backend="torch", kv_budget=None)
    messages = [{"role": "system", "content": "a fox"}, {"role": "user", "content": "hello"}]
    plain = Chatbot(Recurrent(), str(tokenizer), device="cpu")
    assert told.tokenize("hello") == plain.tokenize(messages) != plain.tokenize("hello")


@pytest.mark.parametrize(
    ("name", "value"),
    {
        "model": "360m",
        "backend": "native",
        "device": "cuda",
        "threads": 2,
        "quantize": "int8",
        "kv_budget": 64,
        "prefix_cache_mb": 256,
        "beams": 3,
    }.items(),
)
def test_options_that_cannot_be_honoured_are_refused(tokenizer, name, value):
    with pytest.raises(UsageError, match=name):
        Chatbot(Recurrent(), tokenizer, **{name: value})


def test_wrong_arguments(tokenizer, tmp_path):
    with pytest.raises(ModelError, match=r"torch\.nn\.Module"):
        Chatbot("360m", tokenizer)
    with pytest.raises(ModelError, match="no tokenizer"):
        Chatbot(Recurrent(), tmp_path / "absent.model")
    with pytest.raises(UsageError, match="tokenizer_file"):
        Chatbot(Recurrent(), object())
    with pytest.raises(UsageError, match="prompt cache"):
        Chatbot(Recurrent(), tokenizer).generate("hello", prompt_cache=tmp_path / "saved")


def rebinding(self, tokens, position, cache):
    cache["state"] = cache["state"].clone()
    return Recurrent.decode_step(self, tokens, position, cache)


def remembering(self, tokens, cache):
    self.state = torch.zeros(1, 16)
    return Recurrent.prefill(self, tokens, {"state": self.state})


def recalling(self, tokens, position, cache):
    return Recurrent.decode_step(self, tokens, position, {"state": self.state})


def with_cache(extra):
    return {"init_cache": lambda _, rows, length: {"state": torch.zeros(rows, 16)} | extra(rows)}


def with_logits(change):
    return {"prefill": lambda self, tokens, cache: change(Recurrent.prefill(self, tokens, cache))}


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"prefill": None}, "needs a method prefill(tokens, cache)"),
        ({"decode_step": lambda self, tokens, cache: 0}, "decode_step(tokens, position, cache)"),
        ({"context": None}, "needs an attribute `context`"),
        (with_cache(lambda rows: {"kv": torch.zeros(2, rows, 4)}), "rows first"),
        (with_cache(lambda rows: {"kv": torch.zeros(1, rows, 4)}), "rows first"),
        (with_cache(lambda rows: {"position": 0}), "not a value of type int"),
        (with_cache(lambda rows: {"kv": [torch.zeros(rows, 4)] * 2}), "share memory"),
        (with_cache(lambda rows: {"kv": torch.zeros(4).expand(rows, 4)}), "share memory"),
        (with_logits(lambda logits: (logits, None)), "not a value of type tuple"),
        (with_logits(lambda logits: logits[:, None]), "not a tensor [1, 1, 400]"),
        (with_logits(lambda logits: logits.long()), "not a tensor [1, 400] of int64"),
        (with_logits(lambda logits: logits[:, :300]), "scores 300 tokens, but the tokenizer has"),
        (with_logits(lambda logits: logits * torch.nan), "not a number"),
        ({"decode_step": rebinding}, "replaced a tensor"),
        ({"prefill": remembering, "decode_step": recalling}, "state in the cache"),
        ({"decode_step": lambda *a: functional.dropout(Recurrent.decode_step(*a))}, "dropout"),
    ],
)
def test_a_module_that_breaks_the_protocol_is_told_how(tokenizer, changes, complaint):
    module = type("Broken", (Recurrent,), changes)()
    with pytest.raises(ModelError, match=re.escape(complaint)):
        Chatbot(module, tokenizer).generate("hello", max_new_tokens=2)
    assert module.training


def test_a_prompts_own_tokens_are_scored(bot, logprobs):
    ids = [5, 9, 7, 30, 12]
    request = Request(tuple(ids), SearchOptions(), score_from=2, prompt_only=True)
    expected = [float(row[token]) for row, token in zip(logprobs(ids)[1:], ids[2:], strict=False)]
    scored = bot._engine.answer(request).prompt_logprobs
    assert [token.logprob for token in scored] == pytest.approx(expected, abs=1e-4)


def test_a_votes_candidates_keep_their_own_rows(bot, logprobs):
    asked = {"vote": True, "beams": 2, "tries": 5, "top": 2, "max_new_tokens": 8, "stop": "e"}
    prompt = [5, 6, 7]
    for answer in bot.generate(tuple(prompt), check=str, **asked).answers:
        ids = answer.token_ids
        rows = logprobs(prompt + ids)[len(prompt) - 1 : -1]
        assert answer.logprob == pytest.approx(rows[range(len(ids)), ids].sum().item(), abs=1e-3)
