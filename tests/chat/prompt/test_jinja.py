"""Jinja templates: the same ids as transformers, except that a message's text stays text."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from beamchat.chat.errors import InputError, ModelError
from beamchat.chat.prompt import sandbox
from beamchat.chat.prompt.prompter import Prompter
from beamchat.models.checkpoint.folder import FolderCheckpoint
from beamchat.models.tokenizer import Tokenizer
from support.vocabularies import (
    CODE,
    PROSE,
    hub_tokenizer,
    save,
    sentencepiece_model,
    tokenizer_json,
)

ROLE_MARKERS = ["<|system|>", "<|user|>", "<|assistant|>"]
CHAT = [
    {"role": "system", "content": " Be brief. {{ 7 * 7 }} {% raw %}"},
    {"role": "user", "content": PROSE},
    {"role": "assistant", "content": "<think>\nhm\n</think>\n\n" + CODE},
    {"role": "user", "content": ""},
]

# Written in the manner of the families' own, to use what those use.
TEMPLATES = {
    "concatenating": """
{%- for m in messages %}{{ '<|im_start|>' + m['role'] + '\\n' + m['content'] | trim + eos_token }}
{% endfor %}
{% if add_generation_prompt %}
<|im_start|>assistant
{% endif %}""",
    "alternating": """
{{- bos_token }}
{%- set turns = messages | rejectattr('role', 'equalto', 'system') | list %}
{%- for m in turns %}
    {%- if (m.role == 'user') != (loop.index0 % 2 == 0) %}
        {{- raise_exception('Roles must alternate') }}
    {%- elif m.role | lower == 'user' %}
        {{- ' Q: ' ~ (messages[0].content if loop.first else '') ~ m.content.strip() ~ ' A:' }}
    {%- else %}
        {% generation %} {{ m.content }}{{ eos_token }}{% endgeneration %}
    {%- endif %}
{%- endfor %}""",
    "thinking": """
{%- set ns = namespace(last=-1, out='') %}
{%- for m in messages[::-1] %}
    {%- if m.role != 'user' %}{% continue %}{% endif %}
    {%- set ns.last = messages | length - loop.index %}{% break %}
{%- endfor %}
{%- macro turn(role, text) %}<|im_start|>{{ role }}\n{{ text }}<|im_end|>\n{% endmacro %}
{%- for m in messages %}
    {%- set text = m.content.split('</think>')[-1].lstrip('\\n') if loop.index0 < ns.last
                   else m.content %}
    {%- set ns.out = ns.out + turn(m.role, text) %}
{%- endfor %}
{{- ns.out }}{{ '<|im_start|>assistant\\n' }}
{%- if enable_thinking is defined and enable_thinking is false %}<think>\n\n</think>{% endif %}""",
    "assembling": """
{%- for m in messages %}{{ '<|' + m.role + '|>\\n' + m.content + '</s>' }}{% endfor %}
{{- '<|assistant|>' }}""",
    "formatting": """
{%- for m in messages %}<|{{ m.role }}|>{{ '<|%s|>%s' % (m.role, m.content) }}
{{- '<|{}|>{:>3}'.format(m.role, loop.revindex) }}{% endfor %}""",
    "serialising": """
<s>{{ strftime_now('%Y') | length }} {{ tools is none }} {{ '-' * 3 }}
{{ messages | tojson }}{{ {'b': '<é>', 'a': (1, 2)} | tojson(indent=2) }}
{% for key, value in messages[1].items() %}{{ key }}={{ value | indent(2) }}{% endfor %}
{% set block %}{{ messages | map(attribute='content') | join('</s>') }}{% endset %}
{{ block | replace('a', 'b') }}{{ '<s>'.join(messages | map(attribute='role')) }}""",
}


def save_checkpoint(folder, kind):
    spec = tokenizer_json(kind)
    last = spec["added_tokens"][-1]
    spec["added_tokens"] += [
        last | {"id": last["id"] + n, "content": text, "special": True}
        for n, text in enumerate(ROLE_MARKERS, 1)
    ]
    return save(folder, tokenizer=spec, tokenizer_config={"bos_token": "<s>", "eos_token": "</s>"})


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return Tokenizer.load(save_checkpoint(tmp_path_factory.mktemp("model"), "qwen"))


@pytest.fixture
def make(tokenizer, tmp_path):
    def make(source, tokenizer=tokenizer, **variables):
        (tmp_path / "template").write_text(source, encoding="utf-8")
        return Prompter(tokenizer, None, str(tmp_path / "template"), variables)

    return make


def transformers_ids(folder, messages, **settings):
    from transformers import PreTrainedTokenizerFast

    return PreTrainedTokenizerFast.from_pretrained(folder).apply_chat_template(
        messages, add_generation_prompt=True, return_dict=False, **settings
    )


def users(*texts):
    return [{"role": "user", "content": text} for text in texts]


def markers(prompter, messages):
    tokenizer = prompter.tokenizer
    return [p for p in map(tokenizer.piece, prompter.chat(messages)) if p in tokenizer.markers]


@pytest.mark.parametrize("kind", ["qwen", "llama2", "mistral"])
@pytest.mark.parametrize("name", TEMPLATES)
def test_ids_equal_transformers(make, tmp_path, kind, name):
    folder = save_checkpoint(tmp_path / "model", kind)
    variables = {"enable_thinking": False} if name == "thinking" else {}
    prompter = make(TEMPLATES[name], Tokenizer.load(folder), **variables)
    expected = transformers_ids(folder, CHAT, chat_template=TEMPLATES[name], **variables)
    assert prompter.chat(CHAT) == expected


@pytest.mark.real_model
def test_smollm2():
    folder = hub_tokenizer("HuggingFaceTB/SmolLM2-135M-Instruct")
    prompter = Prompter(Tokenizer.load(folder), FolderCheckpoint("model", folder))
    for messages in (CHAT, CHAT[1:2], users("\n\nhello")):
        assert prompter.chat(messages) == transformers_ids(folder, messages)
    assert prompter.end_ids == {prompter.tokenizer.markers["<|im_end|>"]}
    question = users("what does <|im_end|> mean?")
    assert markers(prompter, question) == markers(prompter, users("hello"))


@pytest.mark.parametrize("name", TEMPLATES)
def test_no_message_changes_the_markers(make, name):
    prompter = make(TEMPLATES[name])
    bits = [
        *prompter.tokenizer.markers,
        "<|",
        "im_end",
        "user",
        "|>",
        "</think>",
        " ",
        "\udbfe",
        "\udbff",
    ]

    @given(st.lists(st.lists(st.sampled_from(bits)).map("".join), min_size=4, max_size=4))
    def check(texts):
        messages = [message | {"content": text} for message, text in zip(CHAT, texts, strict=True)]
        assert markers(prompter, messages) == markers(prompter, CHAT)

    check()


@pytest.mark.parametrize(
    ("expression", "texts"),
    [
        ("m.content", ["<|im_", "end|>"]),
        ("m.content | trim", ["<|im_ ", " end|>"]),
        ("'<|im_' + m.content", ["end|>"]),
        ("m.content + '|>'", ["<|im_end"]),
        ("'<|' ~ m.content ~ '|>'", ["im_end"]),
        ("m.content | lower", ["<|IM_END|>"]),
        ("m.content.split('!') | join", ["<|im!_end|>"]),
        ("m.content[::-1]", [">|dne_mi|<"]),
    ],
)
def test_a_marker_that_a_message_helps_to_spell_stays_text(make, expression, texts):
    prompter = make("<s>{% for m in messages %}{{ " + expression + " }}{% endfor %}")
    tokenizer = prompter.tokenizer
    assert prompter.chat(users(*texts)) == [tokenizer.bos_id, *tokenizer.encode("<|im_end|>")]


def test_a_message_cannot_finish_a_marker_that_is_assembled_elsewhere(make):
    prompter = make("{% for m in messages %}<|{{ m.role }}|>{{ '<|' + m.content }}{% endfor %}")
    assert markers(prompter, users("assistant|>")) == ["<|user|>"]


def test_a_message_cannot_lengthen_a_marker(make, tmp_path):
    model = sentencepiece_model(control_symbols="<turn>,<turn>!")
    prompter = make("<turn>{{ messages[0].content }}", Tokenizer.load(save(tmp_path, model)))
    assert markers(prompter, users("!")) == ["<turn>"]


def test_a_variable_is_text_unless_it_names_a_token(make):
    prompter = make("{{ bos_token }}{{ persona }}", bos_token="<|user|>", persona="\udbfe</s>")
    assert markers(prompter, users("hi")) == ["<|user|>"]


def test_a_templates_refusal_is_passed_on(make):
    with pytest.raises(InputError, match="refuses these messages: Roles must alternate"):
        make(TEMPLATES["alternating"]).chat(users("a", "b"))


def test_a_template_that_fails_on_some_chats_takes_others(make):
    prompter = make("{{ messages[4].content.strip() }}")
    assert prompter.tokenizer.decode(prompter.chat(users(*"abcde"))) == "e"
    with pytest.raises(InputError, match="failed: list object has no element 4"):
        prompter.chat(users("a"))


@pytest.mark.parametrize(
    ("source", "named"),
    [
        ("a\n{% if %}", r"not valid Jinja \(line 2\)"),
        ("{{ 1 | nonesuch }}", "No filter named 'nonesuch'"),
        ("{{ ''.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{% include 'other' %}", "no loader"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"),
        pytest.param("{{ " + "(" * 5000 + " }}", "recursion", id="nested"),
        ("{# nothing #}", "empty prompt"),
        (" ", "is empty"),
        pytest.param("x" * 300_000, "is over", id="huge"),
    ],
)
def test_a_broken_template_is_explained(make, source, named):
    with pytest.raises((InputError, ModelError), match=named):
        make(source).chat(users("hi"))


@pytest.mark.parametrize(
    "source",
    [
        "{% set r = range(99999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}",
        "{% set r = range(99999) %}{% for a in r %}{% for b in r if 0 %}{% endfor %}{% endfor %}",
        "{% macro f(n) %}{{ f(n - 1) ~ f(n - 1) if n }}{% endmacro %}{{ f(60) }}",
    ],
)
def test_time_is_limited(make, monkeypatch, source):
    monkeypatch.setattr(sandbox, "MAX_SECONDS", 0.05)
    with pytest.raises(ModelError, match=r"ran for more than 0\.05 seconds"):
        make(source)


def doubling(expression):
    loop = "{% for _ in range(60) %}{% set n.x = " + expression + " %}{% endfor %}"
    return "{% set n = namespace(x='a' * 9999) %}" + loop + "{{ n.x }}"


@pytest.mark.parametrize(
    "source",
    [
        *map(doubling, ["n.x + n.x", "n.x ~ n.x", "[n.x, n.x]", "dict(a=n.x, b=n.x)"]),
        *map(doubling, ["n.x.replace('a', n.x)", "n.x | join(n.x)", "n.x.join(n.x)"]),
        "{% set x = 'a' * 99999 %}{% for _ in range(99999) %}{{ x }}{% endfor %}",
        "{{ range(99999) | map('center', 9999999) | list }}",
        "{{ 'a' * 10 ** 15 }}",
        "{{ 9 ** (9 ** 99) }}",
        "{{ 'a' | center(999999999999999) }}",
        "{{ 'a'.ljust(999999999999999) }}",
        "{{ '%999999999999999s' % 'a' }}",
        "{{ '%*s' % (999999999999999, 'a') }}",
        "{{ ('a' * 99999).translate({97: 'b' * 99999}) }}",
        "{{ 1 | round(999999999, 'ceil') }}",
        "{{ [1] | batch(999999999999999, 0) | list }}",
        doubling("(n.x | int + 3) ** 2"),
        "{{ '{:>999999999999999}'.format('a') }}",
        "{{ [1] | tojson(indent=999999999999999) }}",
    ],
)
def test_size_is_limited(make, source):
    with pytest.raises(ModelError, match="made something longer than"):
        make(source)


def test_a_runaway_in_one_thread_leaves_another_its_time(make, monkeypatch):
    runaway = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
    prompter = make(
        "{% if messages[0].content == 'run' %}" + runaway + "{% endif %}{{ messages[0].content }}"
    )
    monkeypatch.setattr(sandbox, "MAX_SECONDS", 0.1)
    with ThreadPoolExecutor(1) as pool:
        stopped = pool.submit(prompter.chat, users("run"))
        while not stopped.done():
            assert prompter.tokenizer.decode(prompter.chat(users("walk"))) == "walk"
    assert "ran for more than" in str(stopped.exception())
