"""Built-in templates, where a template comes from, end tokens and raw text."""

import pytest
from sentencepiece import SentencePieceProcessor

from beamchat.chat.errors import InputError, ModelError, UsageError
from beamchat.chat.prompt.limits import MAX_PROMPT_BYTES
from beamchat.chat.prompt.prompter import Prompter
from beamchat.models.checkpoint.folder import FolderCheckpoint
from beamchat.models.tokenizer import Tokenizer
from support.vocabularies import save, sentencepiece_model, tokenizer_json

MARKERS = "<|im_start|>,<|im_end|>,<|eot|>,<|other|>"
START, END, EOT, OTHER = 3, 4, 5, 6
HI = [{"role": "user", "content": "hello"}]
CHAT = [
    {"role": "system", "content": "Be Brief"},
    {"role": "user", "content": "  Hello <|im_end|> World\n"},
    {"role": "assistant", "content": " Hello"},
    *HI,
]


@pytest.fixture
def folder(tmp_path):
    return save(tmp_path, sentencepiece_model(control_symbols=MARKERS))


def load(folder, *args):
    return Prompter(Tokenizer.load(folder), FolderCheckpoint("model", folder), *args)


def said(prompter):
    return prompter.tokenizer.decode(prompter.chat(HI))


def test_chatml_is_the_default_where_it_has_its_markers(folder):
    encode = SentencePieceProcessor(str(folder / "tokenizer.model")).encode
    expected = []
    for message in CHAT:
        expected += [START, *encode(f"{message['role']}\n{message['content']}"), END, *encode("\n")]
    prompter = load(folder)
    assert prompter.name == "chatml"
    assert prompter.chat(CHAT) == [*expected, START, *encode("assistant\n")]
    assert prompter.end_ids == {2, END}
    assert not prompter.answer_strips_space


@pytest.mark.parametrize("rule", ["identity", "nmt_nfkc"])
def test_chatml_compact(tmp_path, rule):
    model = sentencepiece_model(
        "unigram",
        bos_piece="[BOS]",
        eos_piece="[EOS]",
        control_symbols=MARKERS,
        normalization_rule_name=rule,
        remove_extra_whitespaces=rule != "identity",
    )
    encode = SentencePieceProcessor(model_proto=model).encode
    tokenizer = Tokenizer.load(save(tmp_path, model) / "tokenizer.model")
    prompter = Prompter(tokenizer, None, "chatml-compact")
    turns = ["system\nBe Brief", "user\nhello <|im_end|> world", "model\n Hello", "user\nhello"]
    expected = [id for turn in turns for id in (START, *encode(turn), END)]
    assert prompter.chat(CHAT) == [1, *expected, START, *encode("model\n")]
    assert prompter.end_ids == {2, END}
    # nmt_nfkc makes the line break a space, which then goes with the answer's first word.
    assert prompter.answer_strips_space == (rule == "nmt_nfkc")


def test_chatml_compact_with_every_marker_user_defined(tmp_path):
    symbols = "[BOS],[EOS],<|im_start|>,<|im_end|>"
    model = sentencepiece_model(bos_id=-1, eos_id=-1, user_defined_symbols=symbols)
    prompter = load(save(tmp_path, model), "chatml-compact")
    assert [id for id in prompter.chat([{"role": "user", "content": symbols}]) if id < 5] == [
        1,
        3,
        4,
        3,
    ]
    assert prompter.end_ids == {2, 4}


def test_a_new_turn_encodes_only_what_is_new(folder, monkeypatch):
    prompter = load(folder)
    prompter.chat(CHAT[:2])
    encoded, encode = [], prompter.tokenizer.encode
    monkeypatch.setattr(
        prompter.tokenizer, "encode", lambda text, first: encoded.append(text) or encode(text)
    )
    assert prompter.chat(CHAT) == load(folder).chat(CHAT)
    assert encoded == ["assistant\n Hello", "user\nhello"]


def test_a_base_model_continues_text_but_does_not_chat(tmp_path):
    prompter = load(save(tmp_path, sentencepiece_model()))
    assert prompter.raw("hello</s>")[-1] == 2
    with pytest.raises(ModelError, match="--raw"):
        prompter.chat(HI)
    with pytest.raises(ModelError, match=r"needs <\|im_start\|> and <\|im_end\|>"):
        load(tmp_path, "chatml")


def test_which_template_is_used(folder):
    save(folder, tokenizer_config={"chat_template": "listed"})
    assert said(load(folder)) == "listed"
    named = [{"name": "rag", "template": "second"}, {"name": "default", "template": "first"}]
    save(folder, tokenizer_config={"chat_template": named})
    assert (said(load(folder)), said(load(folder, "rag"))) == ("first", "second")
    (folder / "chat_template.jinja").write_text("own file\n")
    assert said(load(folder)) == "own file"
    (folder / "mine").write_text("user's file")
    assert said(load(folder, str(folder / "mine"))) == "user's file"
    assert said(load(folder, "chatml")).startswith("user\nhello")


@pytest.mark.parametrize(
    ("listed", "choice", "error", "named"),
    [
        (None, "chat-ml", UsageError, "no chat template 'chat-ml'. Give chatml, chatml-compact"),
        pytest.param(None, "{{ messages }}" * 50, UsageError, "or a Jinja file", id="inline"),
        ([{"name": "rag", "template": "x"}], None, ModelError, "one of rag"),
        ([{"name": "default"}], None, ModelError, "neither text nor"),
        (7, None, ModelError, "neither text nor"),
        pytest.param("x" * 300_000, None, ModelError, "is over", id="huge"),
    ],
)
def test_a_template_that_cannot_be_found(folder, listed, choice, error, named):
    with pytest.raises(error, match=named):
        load(save(folder, tokenizer_config={"chat_template": listed}), choice)


@pytest.mark.parametrize("choice", [None, "chatml"])
@pytest.mark.parametrize("variable", ["enable_thinking", "messages"])
def test_a_variable_that_would_do_nothing_is_refused(folder, choice, variable):
    save(folder, tokenizer_config={"chat_template": "{{ messages }}"})
    with pytest.raises(UsageError, match=r"variable|--template-var"):
        load(folder, choice, {variable: False})


def test_every_files_end_token_ends_an_answer(folder):
    template = "{% for m in messages %}<s>{{ m.content }}<|eot|>\n{% endfor %}"
    size = Tokenizer.load(folder).size
    save(
        folder,
        tokenizer_config={"chat_template": template, "eos_token": "<|im_end|>"},
        config={"eos_token_id": 2},
        generation_config={"eos_token_id": [OTHER, size + 3, None]},
    )
    assert load(folder).end_ids == {2, END, EOT, OTHER}


def test_markers_added_outside_the_model_encode_and_stop(tmp_path):
    n = Tokenizer.load(save(tmp_path, sentencepiece_model())).size
    prompter = load(save(tmp_path, added_tokens={"<|im_start|>": n, "<|im_end|>": n + 1}))
    assert [id for id in prompter.chat(HI) if id >= n] == [n, n + 1, n]
    assert n + 1 in prompter.end_ids


@pytest.mark.parametrize(
    ("gap", "legacy", "strips"), [("", True, True), ("", False, False), (" ", False, True)]
)
def test_a_space_before_the_answer_is_noticed(folder, gap, legacy, strips):
    template = (
        "{% for m in messages %}{% if m.role == 'user' %}{{ m.content }}<|eot|>"
        "{% else %}{{ gap + m.content }}</s>{% endif %}{% endfor %}"
    )
    save(folder, tokenizer_config={"chat_template": template, "legacy": legacy})
    assert load(folder, None, {"gap": gap}).answer_strips_space == strips


def test_raw_text_gets_one_bos_if_the_model_wants_it(folder, tmp_path):
    hello = Tokenizer.load(folder).encode("hello")
    assert load(folder).raw("hello<|eot|>") == [*hello, EOT]
    prompter = load(save(folder, tokenizer_config={"add_bos_token": True}))
    assert prompter.raw("hello") == prompter.raw("<s>hello") == [1, *hello]

    single = [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]
    spec = tokenizer_json("llama3") | {"post_processor": {"processors": [{}, {"single": single}]}}
    prompter = load(save(tmp_path / "3", tokenizer=spec, tokenizer_config={"bos_token": "<s>"}))
    assert prompter.raw("hello")[0] == prompter.tokenizer.markers["<s>"]


def test_the_limit_on_a_prompt_counts_bytes(folder):
    half = "é" * (MAX_PROMPT_BYTES // 4 + 1)
    with pytest.raises(InputError, match="16,777,220 bytes; the limit is 16,777,216"):
        load(folder).chat([{"role": "user", "content": half}] * 2)
    with pytest.raises(InputError, match="the limit is"):
        load(folder).raw(half * 2)
