"""Ollama's store and LM Studio's folder, laid out as those programs do."""

import hashlib
import json

import pytest
from huggingface_hub import constants

from beamchat import Chatbot, ModelError
from beamchat.chat.commands.inventory import show_models
from beamchat.chat.engine.loading import load_prompter
from beamchat.chat.options.declarations import ModelOptions
from beamchat.models.checkpoint import ollama
from beamchat.models.checkpoint.find import find_checkpoint
from support.vocabularies import MARKERS_OF, with_markers

LIBRARY = "registry.ollama.ai/library"
CHAT = [
    {"role": role, "content": role[0].upper()} for role in ("system", "user", "assistant", "user")
]


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    monkeypatch.delenv("OLLAMA_MODELS", raising=False)
    monkeypatch.setattr(ollama, "_STORES", ollama._STORES[:1])  # not this machine's service's
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    return tmp_path / ".ollama/models"


@pytest.fixture
def pull(store, save_gguf):
    def pull(name, keys=(), architecture="llama", **layers):
        layers = {"model": save_gguf(keys=keys, architecture=architecture).read_bytes()} | layers
        manifest, listed = store / "manifests" / name, []
        for folder in (store / "blobs", manifest.parent):
            folder.mkdir(parents=True, exist_ok=True)
        for kind, content in layers.items():
            digest = hashlib.sha256(content).hexdigest()
            (store / "blobs" / f"sha256-{digest}").write_bytes(content)
            media_type = f"application/vnd.ollama.image.{kind}"
            listed += [
                {"mediaType": media_type, "digest": f"sha256:{digest}", "size": len(content)}
            ]
        manifest.write_text(json.dumps({"schemaVersion": 2, "layers": listed}))
        return manifest

    return pull


@pytest.mark.parametrize(
    ("manifest", "typed", "name"),
    [
        (f"{LIBRARY}/llama3.2/latest", "llama3.2:latest", "llama3.2"),
        (f"{LIBRARY}/tiny/1b-q4_K_M", "library/Tiny:1B-Q4_K_M", "tiny:1b-q4_K_M"),
        ("registry.ollama.ai/someone/tiny/latest", "someone/tiny", "someone/tiny"),
        ("hf.co/owner/tiny-GGUF/Q8_0", "hf.co/owner/tiny-GGUF:Q8_0", "hf.co/owner/tiny-GGUF:Q8_0"),
    ],
)
def test_names(pull, manifest, typed, name):
    pull(manifest)
    assert find_checkpoint(f"ollama:{typed}").locator == f"ollama:{name}"


def test_a_model_answers_from_the_store_and_leaves_it_as_it_was(pull, store, tmp_path, monkeypatch):
    pull(f"{LIBRARY}/tiny/latest", license=b"MIT")
    moved = store.rename(tmp_path / "moved")
    monkeypatch.setenv("OLLAMA_MODELS", str(moved))
    before = {file: file.stat().st_mtime_ns for file in moved.rglob("*")}
    texts = [
        Chatbot.load(model).generate("hello", max_new_tokens=4).answers[0].text
        for model in ("ollama:tiny", str(tmp_path / "tiny.gguf"))
    ]
    assert texts[0] == texts[1]
    assert {file: file.stat().st_mtime_ns for file in moved.rglob("*")} == before


@pytest.mark.parametrize(
    ("markers", "expected"),
    [
        (
            "<|start_header_id|> <|end_header_id|> <|eot_id|>",
            "<s><|start_header_id|>system<|end_header_id|>\n\nS<|eot_id|>"
            "<|start_header_id|>user<|end_header_id|>\n\nU<|eot_id|>"
            "<|start_header_id|>assistant<|end_header_id|>\n\nA<|eot_id|>"
            "<|start_header_id|>user<|end_header_id|>\n\nU<|eot_id|>"
            "<|start_header_id|>assistant<|end_header_id|>\n\n",
        ),
        (
            "<start_of_turn> <end_of_turn>",
            "<start_of_turn>user\nS\n\nU<end_of_turn>\n<start_of_turn>model\nA<end_of_turn>\n"
            "<start_of_turn>user\nU<end_of_turn>\n<start_of_turn>model\n",
        ),
        (
            "<|system|> <|user|> <|assistant|> <|end|>",
            "<|system|>\nS<|end|>\n<|user|>\nU<|end|>\n<|assistant|>\nA<|end|>\n"
            "<|user|>\nU<|end|>\n<|assistant|>\n",
        ),
        (
            MARKERS_OF["gemma4"],
            "<|turn>system\nS<turn|>\n<|turn>user\nU<turn|>\n<|turn>model\nA<turn|>\n"
            "<|turn>user\nU<turn|>\n<|turn>model\n",
        ),
        (
            MARKERS_OF["harmony"],
            "<|start|>system<|message|>Reasoning: medium\n\n"
            "# Valid channels: analysis, commentary, final.<|end|>"
            "<|start|>developer<|message|># Instructions\n\nS<|end|>"
            "<|start|>user<|message|>U<|end|>"
            "<|start|>assistant<|channel|>final<|message|>A<|end|><|start|>user<|message|>U<|end|>"
            "<|start|>assistant<|channel|>analysis<|message|>",
        ),
    ],
)
@pytest.mark.parametrize("go_template", ["with markers", "{{ .Prompt }}"])
def test_without_jinja_a_model_gets_its_familys_template(pull, markers, expected, go_template):
    template = go_template.replace("with markers", markers).encode()
    pull(f"{LIBRARY}/tiny/latest", with_markers(*markers.split()), template=template)
    prompter = load_prompter(ModelOptions(model="ollama:tiny"))
    assert prompter.chat(CHAT) == prompter.tokenizer.encode_marked(expected)
    assert prompter.tokenizer.markers[markers.split()[-1]] in prompter.end_ids


@pytest.mark.parametrize(
    ("markers", "go_template", "expected"),
    [
        ("", "[INST] {{ .Prompt }} [/INST]", "[INST] S\n\nU [/INST] A</s>[INST] U [/INST]"),
        (
            "[INST] [/INST]",
            "[INST] {{ .Prompt }}[/INST]",
            "[INST] S\n\nU[/INST] A</s>[INST] U[/INST]",
        ),
        (
            "",
            "[INST] <<SYS>>{{ .System }}<</SYS>> {{ .Prompt }} [/INST]",
            "[INST] <<SYS>>\nS\n<</SYS>>\n\nU [/INST] A</s><s>[INST] U [/INST]",
        ),
        (
            MARKERS_OF["mistral"],
            "{{ .Prompt }}",
            "[SYSTEM_PROMPT]S[/SYSTEM_PROMPT][INST]U[/INST]A</s>[INST]U[/INST]",
        ),
    ],
)
def test_the_kinds_of_inst_template(pull, markers, go_template, expected):
    keys = with_markers(*markers.split()) | {"tokenizer.ggml.add_bos_token": True}
    pull(f"{LIBRARY}/tiny/latest", keys, template=go_template.encode())
    prompter = load_prompter(ModelOptions(model="ollama:tiny"))
    assert prompter.chat(CHAT) == prompter.tokenizer.encode_marked(f"<s>{expected}")


def test_a_link_to_a_manifest_or_to_a_list_of_them(pull, store):
    def blob(content):
        digest = hashlib.sha256(text := json.dumps(content).encode()).hexdigest()
        (store / "blobs" / f"sha256-{digest}").write_bytes(text)
        return f"sha256:{digest}"

    def child(runner, format="gguf"):
        manifest = pull(f"{LIBRARY}/tiny/latest", {"general.name": runner})
        return {
            "digest": blob(json.loads(manifest.read_text())),
            "runner": runner,
            "format": format,
        }

    def opened(digest):
        link = store / "manifests-v2/ollama.com/library/tiny/latest"
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(f"../../../../blobs/{digest.replace(':', '-')}")
        [listed] = ollama.ollama_checkpoints()
        assert listed.name == "ollama:tiny"
        return listed.metadata["general.name"]

    mlx, ggml, llamacpp = child("mlx", "safetensors"), child("ggml"), child("llamacpp")
    child("left for older versions")
    unpulled = llamacpp | {"digest": "sha256:00"}
    assert opened(ggml["digest"]) == "ggml"
    assert opened(blob({"manifests": [mlx, ggml, llamacpp]})) == "llamacpp"
    assert opened(blob({"manifests": [mlx, unpulled, ggml]})) == "ggml"
    assert opened("sha256:00") == "left for older versions"


def test_a_models_own_jinja_comes_first(pull):
    pull(f"{LIBRARY}/tiny/latest", {"tokenizer.chat_template": "mine"}, template=b"<|im_start|>")
    assert find_checkpoint("ollama:tiny").templates()["default"].jinja == "mine"


def test_a_template_of_no_known_family_asks_for_one(pull):
    pull(f"{LIBRARY}/tiny/latest", with_markers("<|eot_id|>"), template=b"### User: {{ .Prompt }}")
    with pytest.raises(ModelError, match="--chat-template"):
        load_prompter(ModelOptions(model="ollama:tiny")).chat(CHAT)


def test_what_is_wrong_in_the_store_is_named(pull, store):
    def refusal(name="tiny"):
        with pytest.raises(ModelError) as caught:
            find_checkpoint(f"ollama:{name}")
        return str(caught.value)

    assert "OLLAMA_MODELS" in refusal()
    manifest = pull(f"{LIBRARY}/tiny/latest", adapter=b"GGUF")
    assert "It has tiny." in refusal("tiny:7b")
    assert "LoRA adapter" in refusal()
    layer = {"mediaType": "application/vnd.ollama.image.model"}
    for layers, said in [
        (None, "no GGUF file"),
        ([{"mediaType": "application/vnd.ollama.image.tensor", "digest": "sha256:00"}], "MLX"),
        ([layer | {"digest": "sha256:00"}], "is missing"),
        ([layer | {"digest": "../../../tiny.gguf"}], "not a manifest"),
        (["text"], "not a manifest"),
    ]:
        manifest.write_text(json.dumps({"layers": layers}))
        assert said in refusal()


def test_models_lists_each_by_the_name_that_opens_it(pull, save_gguf, tmp_path, capsys):
    pull(f"{LIBRARY}/tiny/1b")
    pull(f"{LIBRARY}/embedder/latest", architecture="bert")
    pull(f"{LIBRARY}/odd/latest", {"tokenizer.ggml.pre": "bloom"})
    pull(f"{LIBRARY}/broken/latest").write_text("{")
    folder = ".lmstudio/models/owner/tiny-GGUF"
    (tmp_path / "shared").mkdir()
    (tmp_path / ".lmstudio/models").mkdir(parents=True)
    (tmp_path / ".lmstudio/models/owner").symlink_to(tmp_path / "shared")
    save_gguf(f"{folder}/mmproj-F16.gguf")
    split = save_gguf(f"{folder}/tiny.gguf", split_max_tensors=6)
    first, second = sorted(split.parent.glob("tiny-*"))

    show_models(as_json=True)
    rows = {row["model"]: row for row in json.loads(capsys.readouterr().out) if not row["alias"]}
    assert list(rows) == ["ollama:embedder", "ollama:odd", "ollama:tiny:1b", str(first)]
    assert "'bert'" in rows.pop("ollama:embedder")["error"]
    assert "'bloom'" in rows.pop("ollama:odd")["error"]
    assert rows[str(first)]["size_bytes"] == first.stat().st_size + second.stat().st_size
    assert all(find_checkpoint(name).config().hidden_size == 32 for name in rows)
    show_models(as_json=False)
    assert capsys.readouterr().out.count("can't be run") == 2
