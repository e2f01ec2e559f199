import os
import shutil
import stat
from pathlib import Path

import pytest

from beamchat import Chatbot, InputError
from beamchat.models.checkpoint.tensors import Tensors
from support.checkpoints import random_model
from support.models import KERNELS, outcome, random_ids

VERSION_1 = Path(__file__).parents[2] / "fixtures" / "prompt-cache-v1"
DOCUMENT = tuple(random_ids(200))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "prompt.safetensors"


def ask(model, path, question=(), **model_options):
    """On a new bot, as a new process would."""
    bot = Chatbot.load(model, **model_options)
    return bot.generate(DOCUMENT + question, prompt_cache=path, max_new_tokens=5)


@pytest.mark.parametrize("options", [{}, {"quantize": "int8"}, {"kv_budget": 128}], ids=str)
def test_a_later_run_reads_only_what_is_new(tiny_model, path, options):
    assert ask(tiny_model, path, (5, 6), **options).usage.reused_tokens == 0
    written = path.stat()
    warm = ask(tiny_model, path, (7, 8), **options)
    assert warm.usage.reused_tokens == 200
    assert outcome(warm) == outcome(ask(tiny_model, None, (7, 8), **options))
    assert path.stat().st_ino == written.st_ino
    assert stat.S_IMODE(written.st_mode) == 0o600 or os.name == "nt"


def test_on_torch_too(tiny_model, path):
    cold, warm = (ask(tiny_model, path, backend="torch") for _ in range(2))
    assert (warm.usage.reused_tokens, warm.answers[0].text) == (199, cold.answers[0].text)


def test_a_prompt_that_has_grown_is_saved_again(tiny_model, path):
    ask(tiny_model, path)
    assert [ask(tiny_model, path, DOCUMENT).usage.reused_tokens for _ in range(2)] == [200, 399]


def flip_a_bit(content):
    return content[:-9000] + bytes([content[-9000] ^ 1]) + content[-8999:]


@pytest.mark.parametrize("damage", [flip_a_bit, lambda c: c[:-1], lambda c: c[:150], lambda c: b""])
def test_a_damaged_file_is_rebuilt_with_a_notice(tiny_model, path, damage):
    first = ask(tiny_model, path)
    path.write_bytes(damage(path.read_bytes()))
    again = ask(tiny_model, path)
    assert (outcome(again), again.usage.reused_tokens) == (outcome(first), 0)
    assert "damaged" in again.notices[0]
    assert ask(tiny_model, path).usage.reused_tokens == 199


def test_a_file_for_other_weights_or_precision_is_rebuilt(tiny_model, tmp_path, path):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    ask(model, path)
    random_model(seed=1).save_pretrained(model)
    for result in (ask(model, path), ask(model, path, quantize="int8")):
        assert result.usage.reused_tokens == 0
        assert "another model" in result.notices[0]


def test_some_other_file_is_not_destroyed(tiny_model, path):
    path.write_text("notes on beamchat-prompt-cache")
    assert "moved it" in ask(tiny_model, path).notices[0]
    assert path.with_name(path.name + ".bak").read_text() == "notes on beamchat-prompt-cache"


def test_a_path_that_can_be_no_file(tiny_model, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path, tmp_path / "absent" / "prompt", tmp_path / "pipe"):
        with pytest.raises(InputError, match="prompt cache"):
            ask(tiny_model, path)


@pytest.mark.parametrize("isa", [isa for isa in KERNELS if isa.startswith("avx")])
def test_a_file_of_version_1_is_still_reused(path, monkeypatch, isa):
    """It was written on AVX2. The weights' path and time can't be kept, so those are given."""
    monkeypatch.setenv("BEAMCHAT_ISA", isa)
    monkeypatch.setattr(Tensors, "fingerprint", lambda _: "weights")
    shutil.copy(VERSION_1 / "prompt.kv", path)
    warm = ask(VERSION_1 / "model", path, (7, 8))
    assert (warm.usage.reused_tokens, warm.notices) == (200, [])
    assert outcome(warm) == outcome(ask(VERSION_1 / "model", None, (7, 8)))
