import json

import pytest

from beamchat import ModelError
from beamchat.models.checkpoint.find import find_checkpoint
from beamchat.models.checkpoint.folder import listed_weights
from support.checkpoints import random_model, save_tokenizer
from support.command import beamchat
from support.hub import serving


@pytest.fixture
def hub(tiny_model, tmp_path, monkeypatch):
    with serving(tiny_model) as hub:
        for variable in ("HF_TOKEN", "HF_HUB_CACHE", "HF_HUB_OFFLINE"):
            monkeypatch.delenv(variable, raising=False)
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
        yield hub


def generate(model="owner/tiny", **env):
    return beamchat("generate", "-m", model, "-n", 2, "hello", env=env)


def test_only_what_is_needed_is_fetched_and_only_once(hub):
    needed = set(hub.files)
    hub.files |= {"pytorch_model.bin": b"x", "README.md": b"x", "modeling.py": b"x"}
    assert beamchat("tokenize", "-m", "owner/tiny", "hello").returncode == 0
    assert hub.downloaded == needed - {"model.safetensors"}
    assert generate().returncode == 0
    assert hub.downloaded == needed
    hub.requests.clear()
    assert generate().returncode == 0
    listed = json.loads(beamchat("models", "--json").stdout)
    assert hub.requests == []
    size = len(hub.files["model.safetensors"])
    assert {"alias": None, "model": "owner/tiny", "size_bytes": size} in listed


def test_a_download_of_shards_that_was_cut_off_is_finished_later(hub, tmp_path):
    random_model().save_pretrained(tmp_path / "model", max_shard_size="100KB")
    save_tokenizer(tmp_path / "model")
    hub.files = {file.name: file.read_bytes() for file in (tmp_path / "model").iterdir()}
    hub.cut_off = max(name for name in hub.files if name.endswith(".safetensors"))
    failed = generate()
    assert failed.returncode == 1
    assert "Can't download owner/tiny" in failed.stderr
    hub.cut_off = None
    assert generate().returncode == 0


def test_files_that_another_program_left_out_are_fetched_with_the_weights(hub, tmp_path):
    assert beamchat("tokenize", "-m", "owner/tiny", "hello").returncode == 0
    [file] = tmp_path.glob("hub/**/generation_config.json")
    file.unlink()
    offline = {"HF_HUB_OFFLINE": "1"}
    assert beamchat("tokenize", "-m", "owner/tiny", "hello", env=offline).returncode == 0
    assert generate().returncode == 0
    assert file.exists()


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
        ({"model.safetensors": None, "model.q4.gguf": b"x"}, "GGUF"),
    ],
)
def test_what_is_unsupported_is_refused_before_its_weights_come(hub, files, named):
    hub.files = {name: content for name, content in (hub.files | files).items() if content}
    refused = generate()
    assert refused.returncode == 1
    assert named in refused.stderr
    assert not any(name.startswith("model.") for name in hub.downloaded)


def test_an_unknown_model_and_no_network(hub):
    assert "neither a folder nor a model on the hub" in generate("owner/other").stderr
    assert "Can't download owner/tiny" in generate(HF_HUB_OFFLINE="1").stderr
    hub.shutdown()
    hub.server_close()
    said = generate().stderr.splitlines()
    assert len(said) == 2 and "Can't download owner/tiny" in said[0]  # and no retries


@pytest.mark.parametrize(
    ("name", "said"),
    [("7b", "135m, 360m"), ("./nowhere", "folder that exists")],
)
def test_a_name_that_can_be_no_model(name, said):
    with pytest.raises(ModelError, match=said):
        find_checkpoint(name)


def test_an_index_cannot_point_outside_its_folder(tmp_path):
    index = {"weight_map": {"lm_head.weight": "../elsewhere.safetensors"}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(ModelError, match="beside it"):
        listed_weights(tmp_path)
