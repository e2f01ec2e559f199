"""GGUF files, against the `gguf` package's writer and reader."""

import json
import random
import struct
from contextlib import suppress

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

from beamchat import BeamchatError, Chatbot, ModelError, UsageError
from beamchat.chat.commands.inventory import show_info
from beamchat.chat.engine.loading import load_engine, load_prompter, open_model
from beamchat.chat.options.declarations import ModelOptions
from beamchat.models.checkpoint import gguf_header
from beamchat.models.checkpoint.find import find_checkpoint
from beamchat.models.formats import BLOCK_FORMATS
from beamchat.models.kernels import choice
from beamchat.models.kernels.choice import Backend
from support.vocabularies import gguf_keys, write_gguf


def open_all(path):
    checkpoint = find_checkpoint(str(path))
    checkpoint.config(), checkpoint.templates(), checkpoint.end_ids(), checkpoint.weight_types()
    checkpoint.tokenizer().encode_marked("hello <|im_end|> é")
    for name in checkpoint.tensors().stored:
        checkpoint.tensors().read(name)
    return checkpoint


def answers(path, **options):
    result = Chatbot.load(str(path), **options).generate("hello", max_new_tokens=4, top=2)
    return [answer.text for answer in result.answers]


def test_values_of_every_type(tmp_path):
    kinds = gguf.GGUFValueType
    values = {kind: 100 if "U" in kind.name else -100 for kind in kinds if "INT" in kind.name}
    values |= {kinds.FLOAT32: 0.5, kinds.FLOAT64: 0.1, kinds.BOOL: True, kinds.STRING: "größe"}
    writer = gguf.GGUFWriter(tmp_path / "a.gguf", "llama")
    for kind, value in values.items():
        writer.add_key_value(kind.name, value, kind)
        writer.add_key_value(f"{kind.name}s", [value] * 3, kinds.ARRAY, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    metadata = gguf_header.read_header(tmp_path / "a.gguf").metadata
    for kind, value in values.items():
        assert (metadata[kind.name], metadata[f"{kind.name}s"]) == (value, [value] * 3)


@pytest.mark.parametrize("alignment", [1, 32, 4096])
def test_tensors_of_every_type(tmp_path, alignment):
    rng, written = np.random.default_rng(0), []
    for kind in (Type[name] for name in ("F32", "F16", "BF16", *BLOCK_FORMATS)):
        shape = gguf.quant_shape_to_byte_shape((3, 512), kind)
        written.append((f"{kind.name}.weight", rng.integers(0, 64, shape, np.uint8), kind))
    path = write_gguf(tmp_path / "a.gguf", {"general.alignment": alignment}, written)
    tensors = find_checkpoint(str(path)).tensors()
    for name, values, kind in written:
        assert (tensors.shape(name), tensors.bytes_by_type[kind.name]) == ((3, 512), values.size)
        expected = gguf.dequantize(values, kind)
        assert np.array_equal(tensors.linear(kind.name, 3, 512).floats(), expected)
        assert np.array_equal(tensors.vector(name, 3, 512), expected)


def test_a_file_opens_by_its_path_its_folder_or_its_content(save_gguf, tmp_path):
    path = save_gguf("one/tiny.gguf")
    save_gguf("one/mmproj-F16.gguf")
    assert open_all(path.parent).path == path
    assert open_all(save_gguf("sha256-0")).config().vocab_size == 640
    save_gguf("one/other.gguf")
    with pytest.raises(ModelError, match=r"Give one: other.gguf, tiny.gguf"):
        open_all(path.parent)


def test_a_split_file_answers_as_the_whole_does(save_gguf, tmp_path):
    whole = answers(save_gguf())
    save_gguf("split.gguf", split_max_tensors=4)
    first, second, third = sorted(tmp_path.glob("split-*"))
    assert answers(first) == whole
    with pytest.raises(ModelError, match=f"Give the first, {first.name}"):
        open_all(second)
    third.write_bytes(second.read_bytes())
    with pytest.raises(ModelError, match="not part 3 of 3"):
        open_all(first)
    third.unlink()
    with pytest.raises(ModelError, match=f"{third.name} is missing"):
        open_all(first)
    with pytest.raises(ModelError, match="first of 3 parts"):
        open_all(first.rename(tmp_path / "renamed.gguf"))


def test_vision_tensors_are_passed_over(save_gguf):
    extra = [("v.blk.0.attn_q.weight", np.zeros((4, 4), np.int32), None)]
    assert answers(save_gguf("seeing.gguf", extra=extra)) == answers(save_gguf())


def test_tokens_that_the_embeddings_lack_do_no_harm(save_gguf):
    """Ollama's Gemma 3 has one."""
    keys = gguf_keys()
    keys["tokenizer.ggml.tokens"] += ["<image_soft_token>"]
    keys["tokenizer.ggml.token_type"] += [3]
    bot = Chatbot.load(save_gguf(keys=keys))
    assert bot.generate("hello", regex="[ab]{2}").answers[0].text in ("aa", "ab", "ba", "bb")
    with pytest.raises(BeamchatError, match="640"):
        bot.generate("<image_soft_token>", raw=True)


def test_templates_and_end_tokens(save_gguf):
    keys = {
        "tokenizer.chat_template": "<s>{{ messages[0].content }}",
        "tokenizer.chat_template.rag": "{{ messages[0].content }}?",
        "tokenizer.ggml.eot_token_id": 7,
    }
    path, chat = str(save_gguf(keys=keys)), [{"role": "user", "content": "hi"}]
    prompter = load_prompter(ModelOptions(model=path))
    tokenizer = prompter.tokenizer
    assert prompter.chat(chat) == tokenizer.encode_marked("<s>hi")
    assert prompter.end_ids == {7, tokenizer.markers["<|im_end|>"], tokenizer.markers["</s>"]}
    named = load_prompter(ModelOptions(model=path, chat_template="rag"))
    assert named.chat(chat) == tokenizer.encode("hi?")


@pytest.mark.parametrize("template", ["", "<s>", "{{ bos_token }}"])
@pytest.mark.parametrize(
    ("keys", "wanted"),
    [
        ({"tokenizer.ggml.add_bos_token": True}, True),
        ({"tokenizer.ggml.pre": "llama-bpe"}, True),
        ({"tokenizer.ggml.pre": "llama-bpe", "tokenizer.ggml.add_bos_token": False}, False),
    ],
)
def test_a_chat_has_one_bos_if_the_file_or_its_template_asks(save_gguf, template, keys, wanted):
    keys = keys | {"tokenizer.chat_template": template + "{{ messages[0].content }}"}
    prompter = load_prompter(ModelOptions(model=str(save_gguf(keys=keys))))
    expected = prompter.tokenizer.encode_marked("<s>hi" if wanted or template else "hi")
    assert prompter.chat([{"role": "user", "content": "hi"}]) == expected


@pytest.mark.parametrize(
    ("kind", "file_type", "precision"),
    [
        ("F32", 0, "float32"),
        ("F16", 1, "float16"),
        ("BF16", 32, "bfloat16"),
        ("Q8_0", 7, "bfloat16"),
    ],
)
def test_on_a_gpu_floats_keep_their_type(save_gguf, kind, file_type, precision):
    path = save_gguf(keys={"general.file_type": file_type}, kind=kind)
    assert Backend("cuda", None, 1).precision(open_all(path).config().dtype) == precision


@pytest.mark.parametrize(
    ("gpu", "kind", "options", "expected"),
    [
        ("cuda", "F16", {}, "torch-cuda"),
        ("cuda", "Q8_0", {}, "native"),
        ("cuda", "Q8_0", {"device": "cuda"}, "torch-cuda"),
        ("cuda", "Q8_0", {"backend": "torch"}, "torch-cuda"),
        ("mps", "F16", {}, "native"),
        ("mps", "F16", {"device": "mps"}, "torch-mps"),
    ],
)
def test_auto_takes_a_gpu_only_for_floats_on_cuda(
    save_gguf, monkeypatch, gpu, kind, options, expected
):
    monkeypatch.setattr(choice, "_available", gpu.__eq__)
    options = ModelOptions(model=str(save_gguf(kind=kind)), **options)
    assert open_model(options, print)[1].name.startswith(expected)
    monkeypatch.setattr(choice, "_instruction_set", lambda: None)
    assert open_model(options, print)[1].name == f"torch-{gpu}"


def test_a_warm_start_decodes_no_list_of_the_vocabulary(save_gguf, monkeypatch):
    answers(save_gguf())
    decoded, decode = [], gguf_header.Metadata.__getitem__
    monkeypatch.setattr(
        gguf_header.Metadata,
        "__getitem__",
        lambda self, key: decoded.append(key) or decode(self, key),
    )
    answers(save_gguf("another-quantisation.gguf", kind="Q4_0"))
    assert "llama.block_count" in decoded
    assert not {"tokenizer.ggml.tokens", "tokenizer.ggml.merges"} & set(decoded)


def test_identity_follows_the_content_and_not_the_place(save_gguf):
    def identity(name, **settings):
        return b"".join(find_checkpoint(str(save_gguf(name, **settings))).identity())

    assert identity("a.gguf") == identity("elsewhere/b.gguf")
    assert identity("a.gguf") != identity("a.gguf", kind="Q4_0")
    assert identity("a.gguf") != identity("a.gguf", keys={"tokenizer.chat_template": "x"})


@pytest.mark.parametrize(
    ("kind", "file_type", "precision"), [("F16", 1, "float16"), ("Q5_0", 15, "Q4_K_M")]
)
def test_info_gives_the_files_own_precision(save_gguf, capsys, kind, file_type, precision):
    path = save_gguf(keys={"general.file_type": file_type}, kind=kind)
    show_info(ModelOptions(model=str(path), backend="native"), as_json=True)
    info = json.loads(capsys.readouterr().out)
    stored = sum(tensor.n_bytes for tensor in gguf.GGUFReader(path).tensors)
    assert (info["precision"], info["memory"]["weights_bytes"]) == (precision, stored)
    assert (info["folder"], list(info["stored_bytes"])) == (str(path.parent), [kind, "F32"])


def test_torch_says_what_widening_costs(save_gguf):
    for kind, backend, count in [("Q8_0", "torch", 1), ("Q8_0", "native", 0), ("F16", "torch", 0)]:
        notices = []
        options = ModelOptions(model=str(save_gguf(kind=kind)), backend=backend, device="cpu")
        load_engine(options, notices.append)
        assert ["Q8_0 weights to float32" in notice for notice in notices] == [True] * count


def test_only_floats_are_quantised(save_gguf):
    with pytest.raises(UsageError, match="already quantised, as Q8_0"):
        answers(save_gguf("q.gguf"), quantize="int8")
    floats = str(save_gguf("f.gguf", kind="F16"))
    exact, rounded = (
        Chatbot.load(floats, quantize=quantize).generate((5, 6, 7), beams=1, max_new_tokens=1)
        for quantize in (None, "int8")
    )
    assert 0 < abs(exact.answers[0].logprob - rounded.answers[0].logprob) < 0.1


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"architecture": "mamba"}, "'mamba' is not supported"),
        ({"keys": {"general.type": "adapter"}}, "LoRA adapter"),
        ({"keys": {"tokenizer.ggml.pre": "bloom"}}, "splitting pattern 'bloom'"),
        ({"keys": {"tokenizer.ggml.model": "rwkv"}}, "kind 'rwkv'"),
        ({"keys": {"tokenizer.ggml.merges": None}}, "lacks 'merges'"),
        ({"keys": {"tokenizer.ggml.token_type": [1]}}, "640 tokens have 1 types"),
        ({"keys": {"tokenizer.ggml.token_type": [3] * 640}}, "no token is a single letter"),
        ({"keys": {"tokenizer.chat_template": 1}}, "not text"),
        ({"extra": [("x", np.zeros((1, 66), "u1"), Type.IQ2_XXS)]}, "'x' as IQ2_XXS"),
    ],
)
def test_what_is_unsupported_is_named(save_gguf, settings, said):
    with pytest.raises(ModelError, match=said):
        open_all(save_gguf(**settings))


NAME = b"blk.0.attn_k.weight"  # followed by the dimensions' count, two of them, type and offset


@pytest.mark.parametrize(
    ("after", "skip", "new", "said"),
    [
        (b"", 0, b"<!DOCTYPE", "not a GGUF file: it begins with b'<!DO'"),
        (b"", 0, b"version https:", "Git LFS pointer"),
        (b"GGUF", 0, struct.pack("<I", 4), "version 4"),
        (b"GGUF", 0, struct.pack(">I", 3), "big-endian"),
        (b"GGUF", 4, struct.pack("<Q", 2**60), "1,152,921,504,606,846,976 tensors"),
        (b"GGUF", 12, struct.pack("<Q", 2**40), "metadata keys"),
        (b"GGUF", 20, struct.pack("<Q", 2**40), "bytes for a name"),
        (b"general.architecture", 0, struct.pack("<I", 13), "unknown type 13"),
        (b"general.architecture", 4, struct.pack("<Q", 2**63), "a length there is wrong"),
        (b"ggml.tokens", 8, struct.pack("<Q", 2**32), "items for 'tokenizer.ggml.tokens'"),
        (b"ggml.tokens", 16, struct.pack("<Q", 2**64 - 1), "a length there is wrong"),
        (b"ggml.bos_token_id", -12, b"e", "'tokenizer.ggml.eos_token_id' twice"),
        (NAME, -8, b"q", "'blk.0.attn_q.weight' twice"),
        (NAME, 0, struct.pack("<I", 99), "99 dimensions"),
        (NAME, 4, struct.pack("<Q", 33), "not whole blocks of Q8_0"),
        (NAME, 12, struct.pack("<Q", 0), r"shape \(0, 32\)"),
        (NAME, 12, struct.pack("<Q", 2**62), "cut off at"),
        (NAME, 20, struct.pack("<I", 1000), "unknown type 1000"),
        (NAME, 24, struct.pack("<Q", 32), "overlaps"),
        (NAME, 24, struct.pack("<Q", 1), "not a multiple of 32"),
    ],
)
def test_damage_is_named(save_gguf, after, skip, new, said):
    path = save_gguf()
    content = path.read_bytes()
    at = content.index(after) + len(after) + skip
    path.write_bytes(content[:at] + new + content[at + len(new) :])
    with pytest.raises(ModelError, match=said):
        open_all(path)


def test_a_file_that_is_cut_off_anywhere_says_so(save_gguf):
    path = save_gguf()
    content = path.read_bytes()
    for size in [*range(40), *range(40, len(content), 499), len(content) - 1]:
        path.write_bytes(content[:size])
        with pytest.raises(ModelError, match="cut off"):
            open_all(path)


def test_a_fuzzed_header_opens_or_is_refused(save_gguf):
    few = {key: value[:4] for key, value in gguf_keys().items() if isinstance(value, list)}
    path, rng = save_gguf(keys=few), random.Random(0)
    content, header = path.read_bytes(), gguf.GGUFReader(path).data_offset
    opened = 0
    for _ in range(400):
        fuzzed = bytearray(content)
        for at in rng.sample(range(header), rng.randint(1, 3)):
            fuzzed[at] = rng.choice([0, 255, rng.randrange(13), fuzzed[at] ^ 1 << rng.randrange(8)])
        path.write_bytes(fuzzed)
        with suppress(ModelError):
            opened += bool(open_all(path))
    assert 50 < opened < 350
