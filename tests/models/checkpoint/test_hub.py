import json
import time
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from gguf import GGMLQuantizationType
from huggingface_hub import constants, hf_hub_download

from beamchat import Chatbot, ModelError
from beamchat.chat.command_line import commands
from beamchat.models.checkpoint.find import find_checkpoint
from beamchat.models.checkpoint.folder import listed_weights
from beamchat.models.checkpoint.hub import cached_checkpoints
from support.checkpoints import random_model, save_tokenizer
from support.command import beamchat
from support.hub import COMMIT, serving


@pytest.fixture
def hub(tiny_model, tmp_path, monkeypatch):
    with serving(tiny_model) as hub:
        for variable in ("HF_TOKEN", "HF_HUB_CACHE", "HF_HUB_OFFLINE"):
            monkeypatch.delenv(variable, raising=False)
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
        yield hub


@pytest.fixture
def hub_here(hub, tmp_path, monkeypatch):
    """For this process, in which the hub's client has already read its variables."""
    monkeypatch.setattr(constants, "ENDPOINT", hub.url)
    template = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    return hub


def fetch_as_another_program(*files, **revision):
    for file in files:
        hf_hub_download("owner/tiny", file, **revision)


def answer(model="owner/tiny"):
    return Chatbot.load(model).generate("hello", max_new_tokens=2).answers


def generate(**env):
    """In a process of its own, which reads the hub's variables afresh."""
    return beamchat("generate", "-m", "owner/tiny", "-n", 2, "hello", env=env)


def test_only_what_is_needed_is_fetched_and_only_once(hub_here):
    needed = set(hub_here.files)
    hub_here.files |= {"pytorch_model.bin": b"x", "README.md": b"x", "modeling.py": b"x"}
    assert CliRunner().invoke(commands, "tokenize -m owner/tiny hello").exit_code == 0
    assert hub_here.downloaded == needed - {"model.safetensors"}
    assert answer()
    assert hub_here.downloaded == needed
    hub_here.requests.clear()
    assert answer()
    listed = json.loads(CliRunner().invoke(commands, "models --json").stdout)
    assert hub_here.requests == []
    size = len(hub_here.files["model.safetensors"])
    assert {"alias": None, "model": "owner/tiny", "size_bytes": size} in listed


def test_a_download_of_shards_that_was_cut_off_is_finished_later(hub_here, tmp_path, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)  # between the client's own tries
    random_model().save_pretrained(tmp_path / "model", max_shard_size="100KB")
    save_tokenizer(tmp_path / "model")
    hub_here.files = {file.name: file.read_bytes() for file in (tmp_path / "model").iterdir()}
    hub_here.cut_off = max(name for name in hub_here.files if name.endswith(".safetensors"))
    with pytest.raises(ModelError, match="Can't download owner/tiny"):
        answer()
    hub_here.cut_off = None
    assert answer()


def test_files_that_another_program_left_out_are_fetched_with_the_weights(
    hub_here, tmp_path, monkeypatch
):
    find_checkpoint("owner/tiny")
    [file] = tmp_path.glob("hub/**/generation_config.json")
    file.unlink()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert find_checkpoint("owner/tiny").tokenizer().encode("hello")
    assert not file.exists()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    assert answer()
    assert file.exists()


def test_a_template_that_only_the_processor_has_is_used(hub_here):
    hub_here.files["chat_template.json"] = b'{"chat_template": "mine"}'
    assert find_checkpoint("owner/tiny").templates() == {"default": ("chat_template.json", "mine")}


def test_a_gated_model_is_explained_and_opens_with_the_users_token(hub):
    hub.token = "hf_madeup"
    refused = generate()
    assert refused.returncode == 1
    assert "gated" in refused.stderr and "HF_TOKEN" in refused.stderr
    assert generate(HF_TOKEN=hub.token).returncode == 0


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({"config.json": b'{"model_type": "mamba"}'}, "'mamba'"),
        (
            {"config.json": b'{"model_type": "llama", "quantization_config": {"bits": 4}}'},
            "Quantised",
        ),
    ],
)
def test_what_is_unsupported_is_refused_before_its_weights_come(hub_here, files, named):
    hub_here.files = {name: data for name, data in (hub_here.files | files).items() if data}
    with pytest.raises(ModelError, match=named):
        answer()
    assert not any(name.startswith("model.") for name in hub_here.downloaded)


def test_an_unknown_model_and_offline_mode(hub_here, monkeypatch):
    with pytest.raises(ModelError, match="neither a folder nor a model on the hub"):
        answer("owner/other")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ModelError, match="Can't download owner/tiny"):
        answer()


def test_no_network(hub):
    hub.shutdown()
    hub.server_close()
    said = generate().stderr.splitlines()
    assert len(said) == 2 and "Can't download owner/tiny" in said[0]  # and no retries


@pytest.mark.parametrize(
    ("name", "said"),
    [("7b", "135m, 360m"), ("./nowhere", "folder that exists"), ("a.gguf", "GGUF")],
)
def test_a_name_that_can_be_no_model(name, said):
    with pytest.raises(ModelError, match=said):
        find_checkpoint(name)


def test_an_index_cannot_point_outside_its_folder(tmp_path):
    index = {"weight_map": {"lm_head.weight": "../elsewhere.safetensors"}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(ModelError, match="beside it"):
        listed_weights(tmp_path)


@pytest.mark.parametrize(
    "left_out", ["chat_template.jinja", "tokenizer_config.json", "generation_config.json"]
)
def test_a_cache_that_another_program_filled_is_completed_once(hub_here, left_out):
    hub_here.files["chat_template.jinja"] = b"{{ messages }}"
    fetch_as_another_program(*hub_here.files.keys() - {left_out})
    assert (find_checkpoint("owner/tiny").path / left_out).read_bytes() == hub_here.files[left_out]
    hub_here.requests.clear()
    find_checkpoint("owner/tiny").tensors()
    assert hub_here.requests == []


def test_a_download_pinned_to_a_commit_is_found_offline(hub_here, monkeypatch):
    fetch_as_another_program(*hub_here.files, revision=COMMIT)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert "lm_head.weight" in find_checkpoint("owner/tiny").tensors()
    assert [checkpoint.name for checkpoint in cached_checkpoints()] == ["owner/tiny"]


def test_a_damaged_index_hides_only_its_own_repository(hub_here):
    find_checkpoint("owner/tiny")
    snapshot = Path(constants.HF_HUB_CACHE, "models--a--damaged", "snapshots", COMMIT)
    snapshot.mkdir(parents=True)
    for file in ("config.json", "tokenizer.json", "model.safetensors.index.json"):
        (snapshot / file).write_text("{")
    assert [checkpoint.name for checkpoint in cached_checkpoints()] == ["owner/tiny"]


def test_a_busy_hub_is_asked_again(hub_here, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    hub_here.busy = {"list", "HEAD", "GET"}
    assert "lm_head.weight" in find_checkpoint("owner/tiny").tensors()
    assert not hub_here.busy


def test_vocab_and_merges_are_fetched_only_where_there_is_nothing_newer(hub_here, tmp_path):
    hub_here.files |= {"vocab.json": b'{"a": 0, "b": 1, "ab": 2}', "merges.txt": b"a b\n"}
    find_checkpoint("owner/tiny")
    assert "vocab.json" not in hub_here.downloaded
    del hub_here.files["tokenizer.model"]
    next(tmp_path.glob("hub/**/tokenizer.model")).unlink()
    assert find_checkpoint("owner/tiny").tokenizer().encode("abb") == [2, 1]


GGUF_FILES = [
    "README.md",
    "mmproj-F16.gguf",
    "Tiny-Q4_0.gguf",
    "Tiny-Q4_0_4_4.gguf",
    "tiny.q4_k_m.gguf",
    "Tiny-UD-Q4_K_M.gguf",
    "Tiny-BF16.gguf",
    "Tiny-f16.gguf",
    "Q8_0/Tiny-Q8_0-00001-of-00002.gguf",
    "Q8_0/Tiny-Q8_0-00002-of-00002.gguf",
    "a-Q6_K.gguf",
    "b-Q6_K.gguf",
    "Tiny-UD-Q4_K_XL.gguf",
    "Tiny-mxfp4.gguf",
    "mtp-Tiny-Q4_0.gguf",
]


@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("owner/tiny", ["tiny.q4_k_m.gguf"]),
        ("hf.co/owner/tiny:Q4_K_M", ["tiny.q4_k_m.gguf"]),
        ("https://huggingface.co/owner/tiny:q4_0", ["Tiny-Q4_0.gguf"]),
        ("owner/tiny:UD-Q4_K_M", ["Tiny-UD-Q4_K_M.gguf"]),
        ("owner/tiny:MXFP4", ["Tiny-mxfp4.gguf"]),
        ("owner/tiny:Q4_K_XL", ["Tiny-UD-Q4_K_XL.gguf"]),
        ("owner/tiny:F16", ["Tiny-f16.gguf"]),
        ("owner/tiny:b-Q6_K.gguf", ["b-Q6_K.gguf"]),
        ("owner/tiny:Q8_0", [file for file in GGUF_FILES if "Q8_0" in file]),
    ],
)
def test_a_tag_fetches_its_own_files_once(hub_here, name, files):
    hub_here.files = {file: file.encode() for file in GGUF_FILES}
    checkpoint = find_checkpoint(name)
    assert [file.read_text() for file in checkpoint.weight_files()] == files
    assert len(hub_here.downloaded) == len(files)
    hub_here.requests.clear()
    [listed] = cached_checkpoints()
    for again in (name, checkpoint.locator, listed.name):
        assert find_checkpoint(again).path == checkpoint.path
    assert hub_here.requests == []


@pytest.mark.parametrize("name", ["owner/tiny", "owner/tiny:latest"])
@pytest.mark.parametrize(
    "files",
    [
        ["t-UD-Q4_K_M.gguf", "t-Q8_0.gguf"],
        ["t-Q8_0.gguf", "t-BF16.gguf", "mtp-t-Q4_K_M.gguf"],
        ["t-MXFP4.gguf", "imatrix.gguf", "mmproj-Q8_0.gguf"],
    ],
)
def test_with_no_tag_the_pick_is_llama_cpps(hub_here, monkeypatch, name, files):
    hub_here.files = {file: file.encode() for file in files}
    first = find_checkpoint(name)
    assert hub_here.downloaded == {first.path.name} == {files[0]}
    hub_here.requests.clear()
    assert find_checkpoint(name).path == find_checkpoint(first.locator).path == first.path
    assert not hub_here.downloaded
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert find_checkpoint(name).path == first.path


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"extra": [("x", np.zeros((1, 66), "u1"), GGMLQuantizationType.IQ2_XXS)]}, "as IQ2_XXS"),
        ({"architecture": "mamba", "keys": {"notes": "x" * 5_000_000}}, "'mamba'"),
        ({"keys": {"tokenizer.ggml.pre": "bloom"}}, "'bloom'"),
    ],
)
@pytest.mark.parametrize("split", [0, 6])
def test_a_gguf_file_is_refused_by_its_header(hub_here, save_gguf, settings, said, split):
    def offer(name, **settings):
        folder = save_gguf(name, split_max_tensors=split, **settings).parent
        hub_here.files = {file.name: file.read_bytes() for file in folder.iterdir()}

    offer("bad/tiny-Q8_0.gguf", **settings)
    with pytest.raises(ModelError, match=said):
        find_checkpoint("owner/tiny:Q8_0")
    assert not hub_here.downloaded
    offer("good/tiny-Q8_0.gguf")
    assert find_checkpoint("owner/tiny:Q8_0").config().hidden_size == 32


def test_a_tag_that_picks_no_one_file_gets_the_choices(hub_here):
    with pytest.raises(ModelError, match="has no GGUF files"):
        find_checkpoint("owner/tiny:Q4_0")
    hub_here.files = dict.fromkeys(GGUF_FILES, b"x")
    with pytest.raises(ModelError, match=r"no file of the tag Q2_K.*Q8_0, BF16, Q4_0, "):
        find_checkpoint("owner/tiny:Q2_K")
    with pytest.raises(ModelError, match=r"one of a-Q6_K.gguf, b-Q6_K.gguf"):
        find_checkpoint("owner/tiny:Q6_K")
    assert not hub_here.downloaded


def test_with_no_tag_safetensors_come_before_a_downloaded_gguf_file(hub_here):
    hub_here.files["tiny-Q4_K_M.gguf"] = b"x"
    find_checkpoint("owner/tiny:Q4_K_M")
    assert "lm_head.weight" in find_checkpoint("owner/tiny").tensors()
