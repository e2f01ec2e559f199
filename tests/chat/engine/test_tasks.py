"""From a request to a task: reasoning, continued answers, variables, and what is too long."""

import json
import shutil
from datetime import date

import numpy as np
import pytest

from beamchat import Chatbot
from beamchat.chat.engine.request import Request
from beamchat.chat.engine.tasks import Tasks
from beamchat.chat.errors import InputError, UsageError
from beamchat.chat.options.declarations import SearchOptions
from beamchat.chat.prompt.messages import PromptTooLong
from beamchat.chat.prompt.prompter import Prompter
from beamchat.models.checkpoint.find import find_checkpoint
from beamchat.models.tokenizer import Tokenizer
from support.models import load_oracle, log_softmax, oracle_logits
from support.vocabularies import save, sentencepiece_model, tokenizer_json, with_markers, write_gguf

HI = [{"role": "user", "content": "hi"}]
SHAPED = {"regex": "a+"}


def template(content="m.content", opening=""):
    return (
        "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' + (" + content + ") }}"
        "{{ '<|im_end|>\\n' }}{% endfor %}"
        "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}" + opening + "{% endif %}"
    )


# Written in the manner of Qwen3's and SmolLM3's, of DeepSeek-R1's, and of its first release's.
ANSWER_ALONE = "m.content.split('</think>')[-1].lstrip()"
EMPTY = "<think>\n\n</think>\n\n"
SWITCHED = template(
    ANSWER_ALONE,
    "{% if enable_thinking is false or '/no_think' in messages[0].content %}"
    "{{ '<think>\\n\\n</think>\\n\\n' }}{% endif %}",
)
OPENING = template(ANSWER_ALONE, "{{ '<think>\\n' }}")
SILENT = template(ANSWER_ALONE)
PLAIN = template()


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    def folder(kind):
        spec = tokenizer_json("qwen")
        added = [token for token in spec["added_tokens"] if "think>" not in token["content"]]
        tags = [] if kind == "several" else ["<think>", "</think>"]
        spec["added_tokens"] = added + [
            added[-1] | {"id": added[-1]["id"] + n, "content": tag, "special": kind == "marker"}
            for n, tag in enumerate(tags, 1)
        ]
        return save(tmp_path_factory.mktemp(kind), tokenizer=spec)

    return {kind: folder(kind) for kind in ("token", "marker", "several")}


@pytest.fixture
def make(folders, tmp_path):
    def make(source, kind="several", context=None, **prompter):
        (tmp_path / "template").write_text(source)
        tokenizer = Tokenizer.load(folders[kind])
        return Tasks(
            Prompter(tokenizer, None, str(tmp_path / "template"), **prompter), None, context
        )

    return make


def task(tasks, prompt=HI, continue_answer=False, **options):
    return tasks.task(Request(prompt, SearchOptions.of(options), continue_answer=continue_answer))


def text(task):
    spell = task.tokenizer.token_bytes
    return b"".join(spell[i] or task.tokenizer.piece(i).encode() for i in task.prompt_ids).decode()


@pytest.mark.parametrize("kind", ["token", "marker", "several"])
@pytest.mark.parametrize(
    ("source", "options", "ending", "block"),
    [
        (SWITCHED, {}, "", (False, None)),
        (SWITCHED, {"think": True, "think_budget": 9}, "", (False, 9)),
        (SWITCHED, {"think": False}, EMPTY, None),
        (SWITCHED, SHAPED, EMPTY, None),
        (SWITCHED, {"think": True, **SHAPED}, "", (False, None)),
        (OPENING, {}, "<think>\n", (True, None)),
        (OPENING, {"think": False}, EMPTY, None),
        (OPENING, {"choice": ["a", "b"]}, EMPTY, None),
        (OPENING, {"think": True, **SHAPED}, "<think>\n", (True, None)),
        (SILENT, {}, "", (False, None)),
        (SILENT, {"think": False}, "", (False, 0)),
    ],
)
def test_who_opens_the_block(make, kind, source, options, ending, block):
    made = task(make(source, kind), **options)
    assert text(made) == "<|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\n" + ending
    assert (made.reasoning and (made.reasoning.opened, made.reasoning.budget)) == block
    assert not made.reasoning or len(made.reasoning.markers) == (2 if kind == "marker" else 0)


def test_under_a_plain_template_only_the_vocabulary_tells_of_reasoning(make):
    assert task(make(PLAIN, "token")).reasoning
    assert task(make(PLAIN)).reasoning is task(make(PLAIN), think=False).reasoning is None
    assert "no effect" in task(make(PLAIN), think_budget=5).notices[0]


def test_a_user_cannot_open_the_block(make):
    assert not task(make(SILENT), [{"role": "user", "content": "<think>"}]).reasoning.opened


def test_raw_text_is_not_split(make):
    assert task(make(OPENING, "token"), "<think>").reasoning is None


def test_reasoning_can_be_taken_for_ordinary_text(make):
    made = make(OPENING).task(Request(HI, SearchOptions.of(SHAPED), ignore_reasoning=True))
    assert (made.reasoning, text(made)[-8:]) == (None, "<think>\n")


def test_a_variable_stands_in_for_the_option_and_yields_to_it(make):
    tasks = make(SWITCHED, variables={"enable_thinking": True})
    assert task(tasks, **SHAPED).reasoning.budget is None
    assert text(task(tasks, think=False)).endswith(EMPTY)


@pytest.mark.parametrize(
    ("source", "prompt", "options", "named"),
    [
        (PLAIN, HI, {}, "needs a model that reasons"),
        (SWITCHED, "raw", {}, "--think is for chats"),
        (SWITCHED, [{"role": "system", "content": "/no_think"}, *HI], {}, "/no_think"),
        (SWITCHED, HI, {"choice": ["a", "b"], "calibrate": True}, "--calibrate"),
    ],
)
def test_think_is_refused_where_it_cannot_be_honoured(make, source, prompt, options, named):
    with pytest.raises(UsageError, match=named):
        task(make(source), prompt, think=True, **options)


@pytest.mark.parametrize("kind", ["token", "marker", "several"])
def test_earlier_reasoning_is_left_out_as_the_template_asks(make, kind):
    def chat(**answer):
        return [*HI, {"role": "assistant", **answer}, *HI]

    tasks = make(OPENING, kind)
    expected = task(tasks, chat(content="4")).prompt_ids
    assert task(tasks, chat(content="<think>\nhm\n</think>\n\n4")).prompt_ids == expected
    assert task(tasks, chat(content="4", reasoning_content="hm")).prompt_ids == expected
    keeping = make(template("m.reasoning_content ~ m.content"), kind)
    assert "hm4" in text(task(keeping, chat(content="4", reasoning_content="hm")))


@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.parametrize("model", [{}, {"backend": "torch"}, {"kv_budget": 400}], ids=str)
def test_the_cache_follows_from_reasoning_to_answer(tiny_model, tmp_path, model, beams):
    (tmp_path / "template").write_text(OPENING)
    bot = Chatbot.load(tiny_model, chat_template=str(tmp_path / "template"), **model)
    options = {"think": True, "think_budget": 6, "regex": "[a-z]{5}", "max_new_tokens": 40}
    prompt, oracle = bot._engine.prompter.chat(HI), load_oracle(tiny_model)
    for answer in bot.generate("hi", beams=beams, top=beams, **options).answers:
        assert (bool(answer.reasoning), len(answer.text)) == (True, 5)
        ids = answer.token_ids
        logprobs = log_softmax(oracle_logits(oracle, prompt + ids))[len(prompt) - 1 : -1]
        assert answer.logprob == pytest.approx(logprobs[np.arange(len(ids)), ids].sum(), abs=1e-3)


@pytest.mark.parametrize("source", [PLAIN, template("m.content | trim"), SWITCHED])
def test_a_continued_answer_has_the_ids_of_transformers(make, folders, source):
    from transformers import PreTrainedTokenizerFast

    tasks, oracle = make(source), PreTrainedTokenizerFast.from_pretrained(folders["several"])
    for begun in ("The colours are red,", "One:\n", "hi ", ""):
        chat = [*HI, {"role": "assistant", "content": begun}]
        made = task(tasks, chat, continue_answer=True)
        assert made.prompt_ids == oracle.apply_chat_template(
            chat, chat_template=source, continue_final_message=True, return_dict=False
        )
        assert (made.notices, bool(begun and made.reasoning)) == ((), False)


def test_reasoning_can_be_continued_too(make):
    chat = [*HI, {"role": "assistant", "content": "<think>\nLet me"}]
    assert task(make(SILENT), chat, continue_answer=True).reasoning.opened


def test_what_cannot_be_continued(make):
    with pytest.raises(UsageError, match="end with the assistant's"):
        task(make(PLAIN), continue_answer=True)
    with pytest.raises(InputError, match="leaves out the end"):
        task(make(template("m.content[:3]")), [{"role": "assistant", "content": "a"}], True)


@pytest.mark.parametrize("options", [{}, {"choice": ["a", "the"], "calibrate": True}])
def test_a_new_turn_after_the_assistants_gets_a_notice(tiny_model, options):
    chat = [*HI, {"role": "assistant", "content": "red,"}]
    result = Chatbot.load(tiny_model).generate(chat, max_new_tokens=4, **options)
    assert "--continue-answer" in result.notices[0]


def test_an_optional_variable_is_used_or_passed_over(make, folders):
    given = {"variables": {"enable_thinking": False, "other": 1}, "optional_variables": True}
    assert text(task(make(SWITCHED, **given))).endswith(EMPTY)
    assert text(task(make(OPENING, **given))).endswith("<think>\n")
    assert Prompter(Tokenizer.load(folders["several"]), None, "chatml", **given).chat(HI)


def test_the_date_can_be_fixed(make):
    source = "{{ strftime_now('%d.%m.%Y') }}"
    assert text(task(make(source, date="2024-02-29"))) == "29.02.2024"
    days = date.today(), text(task(make(source))), date.today()
    assert days[1] in (f"{days[0]:%d.%m.%Y}", f"{days[2]:%d.%m.%Y}")


@pytest.mark.parametrize("unit", ["word ", "a", " ", "é"])
@pytest.mark.parametrize("raw", [False, True])
def test_a_huge_prompt_is_refused_from_its_first_part(make, monkeypatch, unit, raw):
    tasks, huge = make(PLAIN, context=2048), unit * (15_000_000 // len(unit.encode()))
    tokenizer, read = tasks.prompter.tokenizer, []
    encode = tokenizer.encode
    monkeypatch.setattr(tokenizer, "encode", lambda t, **how: read.append(t) or encode(t, **how))
    with pytest.raises(PromptTooLong, match="context holds 2,048"):
        task(tasks, huge if raw else [{"role": "user", "content": huge}])
    assert sum(map(len, read)) < 200_000


def test_a_long_text_of_few_tokens_is_not_refused(tmp_path):
    model = sentencepiece_model(remove_extra_whitespaces=True)
    tasks = Tasks(Prompter(Tokenizer.load(save(tmp_path, model)), None), None, context=16)
    assert task(tasks, "hello" + " " * 500_000).prompt_ids == task(tasks, "hello").prompt_ids


def test_tokens_that_a_checkpoint_suppresses_are_never_written(tiny_model, tmp_path):
    def first_token(model):
        return Chatbot.load(model).generate("hi", max_new_tokens=1, beams=1).answers[0].token_ids

    folder, usual = shutil.copytree(tiny_model, tmp_path / "model"), first_token(tiny_model)
    (folder / "generation_config.json").write_text(json.dumps({"suppress_tokens": usual}))
    assert first_token(folder) != usual
    keys = with_markers() | {"tokenizer.ggml.suppress_tokens": [5, 7]}
    assert find_checkpoint(str(write_gguf(tmp_path / "a.gguf", keys))).suppressed_ids() == {5, 7}
