"""On a CUDA device, beside transformers on the same one, and beside the native kernels.

The checkpoints are of float32 unless a test says otherwise, so that answers can be compared.
"""

import copy
import shutil

import numpy as np
import pytest
import torch

from beamchat import Chatbot, FixedMemoryCache, ModelError
from beamchat.chat.engine.request import Request
from beamchat.chat.options.declarations import SearchOptions
from beamchat.models.formats import BLOCK_FORMATS
from docs.scripts.train_tiny import Tiny
from support.checkpoints import random_model, save_tiny_chat_model
from support.families import FAMILIES, IMITATED, save_gguf
from support.models import (
    assert_same_beams,
    assert_same_logits,
    load_transformer,
    oracle_logits,
    outcome,
    random_ids,
    stepwise_logits,
)

GPU = "cuda"
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")

SEARCH = {"beams": 4, "max_new_tokens": 24}
SHARED = random_ids(1100)  # more than a chunk, and enough to be shared and not copied
PROMPTS = [(*SHARED, *random_ids(5 + 3 * row, seed=row + 1)) for row in range(4)]


def on_gpu(path, **options):
    return Chatbot.load(path, device=GPU, **options)


def on_cpu(path, **options):
    return Chatbot.load(path, backend="native", threads=1, **options)


def assert_alike(result, expected):
    """The same answers, though their sums were rounded differently."""
    assert [a.token_ids for a in result.answers] == [a.token_ids for a in expected.answers]
    logprobs = [answer.logprob for answer in expected.answers]
    assert [answer.logprob for answer in result.answers] == pytest.approx(logprobs, abs=2e-3)


def distance(logits, exact):
    return np.linalg.norm(logits - exact) / np.linalg.norm(exact)


@pytest.fixture(scope="module", params=FAMILIES)
def family(request, tmp_path_factory, tiny_model):
    architecture, model_type, settings = FAMILIES[request.param]
    folder = shutil.copytree(tiny_model, tmp_path_factory.mktemp(request.param) / "model")
    oracle = random_model(model_type, **settings)
    oracle.save_pretrained(folder)
    if request.param not in IMITATED:
        return (folder,), oracle.to(GPU)
    file = save_gguf(folder.parent / "model.gguf", architecture, oracle, folder / "tokenizer.model")
    return (folder, file), oracle.to(GPU)


@pytest.fixture(scope="module", params=["llama", "gemma3", "gemma4", "lfm2", "qwen3_5"])
def folder(request, tmp_path_factory):
    """One of each kind of cache: plain, sliding, in strips, and with either kind of state."""
    _, model_type, settings = FAMILIES[request.param]
    return save_tiny_chat_model(tmp_path_factory.mktemp("model"), model_type=model_type, **settings)


def test_logits_and_beams_are_transformers_from_either_file(family):
    paths, oracle = family
    for path in paths:
        assert_same_logits(load_transformer(path, "torch", GPU), oracle, tolerance=5e-4)
    assert_same_beams(map(on_gpu, paths), oracle, paths[0])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_16_bits_cost_about_the_accuracy_that_they_cost_transformers(family, dtype, tmp_path):
    narrow, ids = copy.deepcopy(family[1]).to(dtype), random_ids(60)
    narrow.save_pretrained(tmp_path)
    model = load_transformer(tmp_path, "torch", GPU)
    ours, theirs = stepwise_logits(model, ids, 20), oracle_logits(narrow, ids)[19:]
    exact = stepwise_logits(load_transformer(tmp_path), ids, 20)
    assert model.init_cache(1).kv.dtype == dtype
    assert distance(ours, exact) < 2 * distance(theirs, exact)  # 1 on average; inputs differ


@pytest.mark.parametrize("name", BLOCK_FORMATS)
def test_each_block_format_is_widened_to_bfloat16(name, tiny_model, tmp_path, caplog):
    model, ids = random_model(hidden_size=256, intermediate_size=256), random_ids(30)
    tokenizer = tiny_model / "tokenizer.model"
    file = save_gguf(tmp_path / "model.gguf", "llama", model, tokenizer, blocks=name)
    ours = stepwise_logits(load_transformer(file, "torch", GPU), ids, 20)
    assert distance(ours, stepwise_logits(load_transformer(file, "torch"), ids, 20)) < 0.03
    assert on_gpu(file).generate("hello", **SEARCH).answers
    assert "weights to bfloat16" in caplog.text


def test_auto_takes_the_gpu_unless_asked_to_quantise(tiny_model):
    def backend(**options):
        return Chatbot.load(tiny_model, **options).generate("hello", **SEARCH).backend

    assert backend() == f"torch-{GPU}"
    assert all(backend(quantize=bits).startswith("native") for bits in ("int8", "int4"))


@pytest.mark.parametrize(
    "options",
    [
        {"max_lag": 2},
        {"beams": 6, "groups": 3, "top": 3},
        {"temperature": 1.0, "seed": 1},
        {"choice": ["one", "one two three", "the quick brown fox"], "top": 3},
        {"regex": "(one two|a)( quick brown fox| is)[a-c]{2} hello world"},
        {"json_schema": {"properties": {"sure": {"type": "boolean"}}, "required": ["sure"]}},
        {"require": ["brown fox"]},
        {"quote": True},
    ],
    ids=lambda options: next(iter(options)),
)
def test_searches_and_constraints_answer_as_on_the_cpu(folder, options):
    options = SEARCH | options
    options["max_new_tokens"] = 40
    ours, expected = (
        load(folder).generate("the quick fox", **options) for load in (on_gpu, on_cpu)
    )
    assert_alike(ours, expected)


def test_a_prompt_is_scored_as_on_the_cpu(folder):
    request = Request(PROMPTS[0], SearchOptions(), score_from=1, prompt_only=True)
    ours, expected = (
        [token.logprob for token in load(folder)._engine.answer(request).prompt_logprobs]
        for load in (on_gpu, on_cpu)
    )
    assert len(ours) == len(PROMPTS[0]) - 1
    assert ours == pytest.approx(expected, abs=2e-3)


def test_a_budget_forgets_as_on_the_cpu(folder):
    ours, expected = (
        load(folder, kv_budget=96).generate(PROMPTS[0], max_lag=4, **SEARCH)
        for load in (on_gpu, on_cpu)
    )
    assert "forgotten" in ours.notices[0]
    assert_alike(ours, expected)


def test_reuse_and_batches_answer_as_fresh_runs_do(folder):
    bot = on_gpu(folder)
    warm = [bot.generate(prompt, **SEARCH) for prompt in PROMPTS]
    together = list(on_gpu(folder).batch(PROMPTS, **SEARCH))
    for prompt, *results in zip(PROMPTS, warm, together, strict=True):
        fresh = on_gpu(folder).generate(prompt, **SEARCH)
        for result in results:
            assert_alike(result, fresh)
    assert min(warm[-1].usage.reused_tokens, together[-1].usage.reused_tokens) > 1000


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_run_equals_its_repeat_to_the_bit(tiny_model, tmp_path, dtype):
    shutil.copytree(tiny_model, tmp_path, dirs_exist_ok=True)
    random_model(hidden_size=256).to(dtype).save_pretrained(tmp_path)
    first, again = ([*map(outcome, on_gpu(tmp_path).batch(PROMPTS, **SEARCH))] for _ in range(2))
    assert first == again


def test_a_prompt_cache_file_serves_the_device_that_wrote_it(folder, tmp_path):
    def answer(load):
        return load(folder).generate(PROMPTS[0], prompt_cache=tmp_path / "kv", **SEARCH)

    cold, warm, elsewhere = answer(on_gpu), answer(on_gpu), answer(on_cpu)
    assert warm.usage.reused_tokens > 1090
    assert_alike(warm, cold)
    assert elsewhere.usage.reused_tokens == 0
    assert "rebuilt" in elsewhere.notices[0]


def test_fields_are_extracted_as_on_the_cpu(tiny_model):
    texts, fields = ["the quick brown fox", "one two three"], ["animal", "number"]
    ours, expected = (list(load(tiny_model).extract(texts, fields)) for load in (on_gpu, on_cpu))
    assert ours == expected


def test_your_own_module_runs_where_its_weights_are(tiny_model):
    def answer(module):
        bot = Chatbot(module, tiny_model / "tokenizer.model", chat_template="chatml-compact")
        return bot.generate("the quick fox", top=3, **SEARCH)

    torch.manual_seed(0)
    module = Tiny()
    expected, ours = answer(module), answer(module.to(GPU))
    assert ours.backend == f"torch-{GPU}"
    assert_alike(ours, expected)


def test_the_cache_for_transformers_forgets_as_on_the_cpu():
    def answer(device):
        model = random_model().to(device)
        ids = torch.tensor([random_ids(30, seed) for seed in range(2)], device=device)
        mask, cache = torch.ones_like(ids), FixedMemoryCache(model.config, budget=32)
        mask[1, :3] = 0
        settings = {"num_beams": 3, "max_new_tokens": 40, "eos_token_id": None, "pad_token_id": 0}
        sequences = model.generate(ids, attention_mask=mask, cache=cache, **settings)
        assert cache.forgotten > 32
        return sequences.tolist()

    assert answer(GPU) == answer("cpu")


def test_running_out_of_its_memory_is_a_clear_error_and_the_next_prompt_is_answered(tiny_model):
    bot = on_gpu(tiny_model)
    with pytest.raises(ModelError, match=r"Out of GPU memory.*--device cpu"):
        bot._engine.model.init_cache(10**10)
    assert_alike(bot.generate("hello", **SEARCH), on_cpu(tiny_model).generate("hello", **SEARCH))
