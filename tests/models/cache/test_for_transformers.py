import copy
import subprocess
import sys

import pytest
import torch
import transformers
from transformers import AutoConfig, DynamicCache

from beamchat import Chatbot, FixedMemoryCache, ModelError
from support.checkpoints import VOCABULARY, random_model, save_tokenizer
from support.families import GEMMA4_SMALL, GRANITE, GRANITE4, LFM2, LONGROPE

YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 4.0}
LLAMA3 = YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
TRAINED_ON = {"original_max_position_embeddings": 512}
FAMILIES = {
    "gemma4": ("gemma4_text", GEMMA4_SMALL | {"sliding_window": 30}),
    "llama": ("llama", {"rope_parameters": LLAMA3 | TRAINED_ON}),
    "mistral": ("mistral", {"sliding_window": 28}),  # it reaches the first tokens at times
    "qwen2": ("qwen2", {"use_sliding_window": True, "sliding_window": 6, "max_window_layers": 1}),
    "qwen3": ("qwen3", {"head_dim": 16, "rope_parameters": YARN | TRAINED_ON}),
    "gemma3": (
        "gemma3_text",
        {
            "head_dim": 16,
            "sliding_window": 30,
            "layer_types": ["sliding_attention", "full_attention"],
        },
    ),
    "granite": ("granite", GRANITE),
    "granite4": ("granitemoehybrid", GRANITE4 | {"position_embedding_type": "rope"}),
    "smollm3": ("smollm3", {"no_rope_layer_interval": 2}),
    "phi3": ("phi3", {"partial_rotary_factor": 0.5}),
}

pytestmark = pytest.mark.usefixtures("no_gradients")


@pytest.fixture
def no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture(scope="module", params=FAMILIES)
def model(request):
    model_type, settings = FAMILIES[request.param]
    return random_model(model_type, **settings)


@pytest.fixture(scope="module", params=["eager", "sdpa"])
def shallow(request):
    """With one layer, a key depends on its token alone: forgetting is the same as never reading."""
    model = random_model(num_hidden_layers=1)
    model.set_attn_implementation(request.param)
    return model


def text(length, rows=1, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(5, VOCABULARY, (rows, length), generator=generator)


def generate(model, ids, cache, new, mask=None, **options):
    return model.generate(
        ids,
        attention_mask=torch.ones_like(ids) if mask is None else mask,
        cache=cache,
        max_new_tokens=new,
        eos_token_id=None,
        pad_token_id=0,
        output_logits=True,
        output_scores=True,
        return_dict_in_generate=True,
        **options,
    )


def rescored(model, ids, padding=0, keep=4):
    """The logits after `ids` under a budget of 20: while it is passed, a quarter of the rest go."""
    held = [None] * padding + ids.tolist()
    while len(held) > 20:
        for _ in range((20 - keep) // 4):
            del held[0 if held[0] is None else keep]
    return model(torch.tensor([[t for t in held if t is not None]]), use_cache=False).logits[0, -1]


def mean_logprob(model, ids, new):
    steps = [rescored(model, ids[:n]).log_softmax(-1)[ids[n]] for n in range(-new, 0)]
    return torch.stack(steps).mean()


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=0)


@pytest.mark.parametrize("beams", [1, 3])
def test_up_to_its_budget_it_equals_the_dynamic_cache(model, beams):
    ids, mask = text(28, rows=2), torch.ones(2, 28, dtype=torch.long)
    mask[1, :3] = 0
    cache = FixedMemoryCache(model.config, budget=35)
    ours, theirs = (
        generate(model, ids, its_cache, 8, mask, num_beams=beams)
        for its_cache in (cache, DynamicCache(config=model.config))
    )
    assert (cache.get_seq_length(), cache.forgotten) == (35, 0)
    assert torch.equal(ours.sequences, theirs.sequences)
    assert_close(ours.logits, theirs.logits)


def test_above_its_budget_it_answers_as_kv_budget_does(model, tmp_path):
    model.save_pretrained(tmp_path)
    save_tokenizer(tmp_path)
    ids, cache = text(45), FixedMemoryCache(model.config, budget=32)
    bot = Chatbot.load(tmp_path, kv_budget=32, device="cpu", threads=torch.get_num_threads())
    options = {"preset": "exact", "beams": 1, "min_new_tokens": 20, "max_new_tokens": 20}
    [answer] = bot.generate(tuple(ids[0].tolist()), **options).answers

    total = 0.0
    logits = [model(piece, cache=cache).logits for piece in ids.split([32] + [1] * 13, dim=1)][-1]
    for token in answer.token_ids:
        total += logits[0, -1].log_softmax(-1)[token].item()
        logits = model(torch.tensor([[token]]), cache=cache).logits
    assert cache.forgotten > 32
    assert total == pytest.approx(answer.logprob, abs=1e-3)


def test_it_is_allocated_once(model):
    cache = FixedMemoryCache(model.config, budget=12)

    def buffers():
        tensors = [t for layer in cache.layers for t in (layer.keys, layer.values)]
        return [(t.data_ptr(), t.shape[2], t.untyped_storage().nbytes()) for t in tensors]

    with torch.inference_mode():
        model(text(1, rows=2), cache=cache)
    at_first = buffers()
    cache.reset()
    generate(model, text(30), cache, 10, num_beams=2)
    assert buffers() == at_first
    assert {slots for _, slots, _ in at_first} == {12}
    assert cache.get_seq_length() == 39


@pytest.mark.parametrize(("length", "keep", "chunk"), [(6, 4, None), (50, 9, None), (50, 0, 7)])
def test_greedy_steps_see_the_kept_tokens_across_calls(shallow, length, keep, chunk):
    ids, cache = text(length), FixedMemoryCache(shallow.config, budget=20, keep=keep)
    for turn in (1, 2):
        output = generate(shallow, ids, cache, 20, prefill_chunk_size=chunk)
        for step in range(1, 20):  # the first comes from the prompt's own pass
            seen = output.sequences[0, : ids.shape[1] + step]
            assert_close(output.logits[step][0], rescored(shallow, seen, keep=keep))
        ids = torch.cat([output.sequences, text(9, seed=turn)], dim=1)


def test_a_long_pass_sees_what_is_held_and_all_of_itself(shallow):
    ids, cache = text(70), FixedMemoryCache(shallow.config, budget=20)
    assert_close(shallow(ids[:, :40], cache=cache).logits, shallow(ids[:, :40]).logits)
    held = torch.cat([ids[:, :4], ids[:, 28:]], dim=1)
    assert_close(shallow(ids[:, 40:], cache=cache).logits, shallow(held).logits[:, -30:])


def test_beams_see_their_own_kept_tokens(shallow):
    ids, cache = text(2), FixedMemoryCache(shallow.config, budget=20)  # the first tokens differ too
    output = generate(shallow, ids, cache, 30, num_beams=4, num_return_sequences=4)
    assert len(output.beam_indices.unique()) > 1
    for sequence, score in zip(output.sequences, output.sequences_scores, strict=True):
        assert_close(score, mean_logprob(shallow, sequence, 30))


def test_a_chat_with_beams_goes_on_from_a_copy(shallow):
    ids, cache = text(30), FixedMemoryCache(shallow.config, budget=20)
    for turn in (1, 2):
        shallow(ids[:, cache.get_seq_length() : -1], cache=cache)
        beams = copy.deepcopy(cache)
        beams.batch_repeat_interleave(3)
        output = generate(shallow, ids, beams, 10, num_beams=3)
        assert_close(output.sequences_scores[0], mean_logprob(shallow, output.sequences[0], 10))
        ids = torch.cat([output.sequences, text(9, seed=turn)], dim=1)


@pytest.mark.parametrize("chunk", [None, 5])
def test_padded_rows_keep_their_own_first_tokens(shallow, chunk):
    paddings = [0, 3, 14, 28]
    mask = (torch.arange(30) >= torch.tensor(paddings)[:, None]).long()
    cache = FixedMemoryCache(shallow.config, budget=20)
    output = generate(shallow, text(30, rows=4), cache, 28, mask, prefill_chunk_size=chunk)
    for row, padding in enumerate(paddings):
        for step in range(1, 28, 2):
            seen = output.sequences[row, padding : 30 + step]
            assert_close(output.logits[step][row], rescored(shallow, seen, padding))


def test_rows_can_be_repeated_selected_and_cropped(shallow):
    ids, cache = text(40, rows=2), FixedMemoryCache(shallow.config, budget=20)
    shallow(ids[:, :32], cache=cache)
    with pytest.raises(ModelError, match=r"holds 2 rows.*not 4"):
        shallow(text(1, rows=4), cache=cache)
    with pytest.raises(ModelError, match="at most 16"):
        cache.crop(-17)
    cache.crop(-2)
    cache.batch_repeat_interleave(2)
    cache.batch_select_indices(torch.tensor([2]))
    for end in range(31, 41):
        logits = shallow(ids[1:, end - 1 : end], cache=cache).logits
        assert_close(logits[0, -1], rescored(shallow, ids[1, :end]))


def test_assisted_decoding_is_exact_below_the_budget(shallow):
    ids = text(4).repeat(1, 3)
    cache = FixedMemoryCache(shallow.config, budget=40)
    assisted = generate(shallow, ids, cache, 10, prompt_lookup_num_tokens=3)
    assert torch.equal(assisted.sequences, generate(shallow, ids, None, 10).sequences)


def test_the_first_keys_do_not_wear_out_in_sixteen_bits():
    config, keys = random_model().config, torch.randn(1, 2, 1, 12).bfloat16()
    rounded, exact = (FixedMemoryCache(config, budget=8) for _ in range(2))
    for _ in range(300):
        ours, _ = rounded.update(keys, keys, 0)
        theirs, _ = exact.update(keys.float(), keys.float(), 0)
    assert torch.equal(ours, theirs.bfloat16())


def test_a_gap_in_a_row_is_refused_only_past_the_budget(shallow):
    ids, mask = text(10), torch.ones(1, 10, dtype=torch.long)
    mask[0, 5] = 0
    ours = generate(shallow, ids, FixedMemoryCache(shallow.config, budget=20), 11, mask)
    assert_close(ours.logits, generate(shallow, ids, None, 11, mask).logits)
    with pytest.raises(ModelError, match="Pad on the left only"):
        generate(shallow, ids, FixedMemoryCache(shallow.config, budget=20), 12, mask)


def test_the_budget_shrinks_to_the_models_context():
    config = AutoConfig.for_model("llama", max_position_embeddings=64)
    assert FixedMemoryCache(config, budget=1000).get_max_length() == 64


@pytest.mark.parametrize(
    ("config", "options", "complaint"),
    [
        (AutoConfig.for_model("gpt2"), {"budget": 32}, "'gpt2' is not supported"),
        (
            AutoConfig.for_model("llama", rope_parameters=YARN | {"rope_type": "dynamic"}),
            {"budget": 32},
            "'dynamic' is not supported",
        ),
        (AutoConfig.for_model("lfm2", **LFM2), {"budget": 32}, "recurrent layers of lfm2"),
        (AutoConfig.for_model("qwen3_5"), {"budget": 32}, "recurrent layers of qwen3_5"),
        (
            AutoConfig.for_model("phi3", hidden_size=384, rope_parameters=dict(LONGROPE)),
            {"budget": 32},
            "'longrope'",
        ),
        (AutoConfig.for_model("ministral3"), {"budget": 32}, "can't follow ministral3"),
        ({"model_type": "llama"}, {"budget": 32}, "needs model.config"),
        (AutoConfig.for_model("llama"), {"budget": 32, "keep": 29}, "no room"),
        (AutoConfig.for_model("llama"), {"budget": 0}, "no room"),
        (AutoConfig.for_model("llama"), {"budget": 32.0}, "count tokens"),
        (AutoConfig.for_model("llama"), {"budget": 32, "keep": -1}, "count tokens"),
    ],
)
def test_what_it_cannot_honour_is_refused(config, options, complaint):
    with pytest.raises(ModelError, match=complaint):
        FixedMemoryCache(config, **options)


def test_an_older_transformers_is_refused(monkeypatch):
    monkeypatch.setattr("beamchat.models.cache.for_transformers._LEAST_VERSION", (99, 0))
    with pytest.raises(ImportError, match="newer transformers"):
        FixedMemoryCache(transformers.LlamaConfig(), budget=32)


def test_without_the_extra_only_this_name_fails():
    script = """
import inspect, sys
sys.modules["transformers"] = None
import beamchat
from beamchat import *
print(Chatbot.__name__, "FixedMemoryCache" in dict(inspect.getmembers(beamchat)))
from beamchat import FixedMemoryCache
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "Chatbot False\n"
    assert done.stderr.splitlines()[-1].startswith("ImportError: FixedMemoryCache needs")
    assert "beamchat[transformers]" in done.stderr.splitlines()[-1]
