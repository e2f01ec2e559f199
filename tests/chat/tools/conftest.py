"""Small templates, one for each way of writing calls."""

import functools

import pytest

from beamchat.chat.prompt.prompter import Prompter
from beamchat.models.tokenizer import Tokenizer
from support.vocabularies import save, sentencepiece_model

TURNS = """
{%- if tools %}<|im_start|>tools {{ tools | tojson }}TOLD<|im_end|>{% endif %}
{%- for m in messages %}<|im_start|>{{ m.role }}:{{ m.content }}
{%- if m.tool_calls %}CALLS{% endif %}<|im_end|>{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant:{% endif %}"""
EACH = "{% for c in m.tool_calls %}{% set f = c.function %}BODY{% endfor %}"
CALLS = {
    "tags": EACH.replace("BODY", "<call>{{ f | tojson }}</call>"),
    "markers": EACH.replace(
        "BODY", "<|call|>{{ f.name }}#{{ c.id }}<|args|>{{ f.arguments | tojson }}"
    ),
    "braces": EACH.replace(
        "BODY",
        "<|call|>call:{{ f.name }}{ {%- for key, value in f.arguments | dictsort %}"
        "{{ key }}:<|args|>{{ value }}<|args|>,{% endfor %}}<|tool_call|>",
    ),
    "list": "<|call|>{{ m.tool_calls | map(attribute='function') | list | tojson }}",
    "bare": "{{ m.tool_calls[0].function | tojson }}",
    "tagged": EACH.replace(
        "BODY",
        "<call>\n<function={{ f.name }}>\n{% for key, value in f.arguments | items %}"
        "<parameter={{ key }}>\n{{ value }}\n</parameter>\n{% endfor %}</function>",
    ),
}
TEMPLATES = {name: TURNS.replace("TOLD", "").replace("CALLS", c) for name, c in CALLS.items()} | {
    "told": TURNS.replace("TOLD", "Answer with <|tool_call|>.").replace("CALLS", ""),
    "plain": TURNS.replace("if tools", "if false").replace("CALLS", ""),
    "thinking": TURNS.replace("TOLD", "{# <think> #}").replace("CALLS", CALLS["tags"]),
    "no system": "{% for m in messages %}{{ raise_exception('No!') if m.role == 'system' }}"
    "{{ m.content }}<|im_end|>{% endfor %}",
}


@pytest.fixture(scope="session")
def prompting(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tools")
    model = sentencepiece_model(
        control_symbols="<|im_start|>,<|im_end|>,<|call|>,<|args|>,<|tool_call|>",
        user_defined_symbols='</result>,"}},{",{},"},}},.\n,</,=days',
        add_dummy_prefix=False,
    )
    added = {"added_tokens_decoder": {"8": {"content": "</result>", "special": False}}}
    tokenizer = Tokenizer.load(save(folder, model, tokenizer_config=added))

    @functools.cache
    def prompter(name):
        (folder / name).write_text(TEMPLATES[name])
        return Prompter(tokenizer, None, str(folder / name))

    return prompter
