"""A plain Jinja template for each family, since Ollama's own are in Go's language or built in."""

import re
from typing import NamedTuple

from beamchat.models.checkpoint.base import TemplateSource
from beamchat.models.checkpoint.gguf_header import Metadata

_JINJA = """
{%- if turn.with_bos %}{{ bos_token }}{% endif %}
{%- set folded = not turn.has_system and messages[0].role == "system" and messages[1:] %}
{%- for message in (messages[1:] if folded else messages) %}
    {{- turn.before_role + (turn.assistant if message.role == "assistant" else message.role) }}
    {{- turn.after_role }}
    {%- if folded and loop.first %}{{ messages[0].content + "\\n\\n" }}{% endif %}
    {{- message.content + turn.end }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- turn.before_role + turn.assistant + turn.after_role }}
{%- endif %}"""


class TurnFormat(NamedTuple):
    """How a family writes a turn of a chat."""

    marker: str  # that tells it from the formats listed after it
    before_role: str
    after_role: str
    end: str
    assistant: str = "assistant"
    has_system: bool = True  # if not, a system message leads the first turn

    def jinja(self, with_bos: bool) -> str:
        return f"{{% set turn = {self._asdict() | {'with_bos': with_bos}} %}}{_JINJA}"


# ChatML comes early, because fine-tunes add its markers to their family's vocabulary.
_FORMATS = {
    "phi4": TurnFormat("<|im_sep|>", "<|im_start|>", "<|im_sep|>", "<|im_end|>"),
    "chatml": TurnFormat("<|im_start|>", "<|im_start|>", "\n", "<|im_end|>\n"),
    "llama3": TurnFormat(
        "<|eot_id|>", "<|start_header_id|>", "<|end_header_id|>\n\n", "<|eot_id|>"
    ),
    "gemma": TurnFormat(
        "<end_of_turn>", "<start_of_turn>", "\n", "<end_of_turn>\n", "model", False
    ),
    "granite": TurnFormat(
        "<|end_of_role|>", "<|start_of_role|>", "<|end_of_role|>", "<|end_of_text|>\n"
    ),
    "phi3": TurnFormat("<|end|>", "<|", "|>\n", "<|end|>\n"),
}
_GEMMA4 = """
{%- set system = messages[0].content | trim if messages[0].role == "system" else none %}
{%- if enable_thinking or system is not none %}
    {{- "<|turn>system\\n" + ("<|think|>\\n" if enable_thinking else "") + (system or "") }}
    {{- "<turn|>\\n" }}
{%- endif %}
{%- for message in (messages if system is none else messages[1:]) %}
    {{- "<|turn>" + ("model" if message.role == "assistant" else message.role) + "\\n" }}
    {{- message.content | trim + "<turn|>\\n" }}
{%- endfor %}
{#- The model may go on with <|channel>thought. #}
{%- if add_generation_prompt %}{{ "<|turn>model\\n" }}{% endif %}"""
_HARMONY = """
{{- "<|start|>system<|message|>Reasoning: " + reasoning_effort | default("medium") + "\\n\\n" }}
{{- "# Valid channels: analysis, commentary, final.<|end|>" }}
{%- for message in messages %}
    {%- if message.role == "assistant" %}<|start|>assistant<|channel|>final<|message|>
    {%- elif message.role == "system" %}{{ "<|start|>developer<|message|># Instructions\\n\\n" }}
    {%- else %}<|start|>user<|message|>
    {%- endif %}
    {{- message.content }}<|end|>
{%- endfor %}
{%- if add_generation_prompt %}<|start|>assistant{% endif %}"""
_INST = """
{%- set system = messages[0].content if messages[0].role == "system" and messages[1:] %}
{%- if system and inst.apart %}[SYSTEM_PROMPT]{{ system }}[/SYSTEM_PROMPT]{% endif %}
{%- for message in (messages[1:] if system is defined else messages) %}
    {%- if message.role == "assistant" %}{{ inst.lead + message.content + eos_token }}
    {%- else %}
        {{- (bos_token if inst.llama2 and not loop.first else "") + "[INST]" + inst.lead }}
        {%- if system and loop.first and not inst.apart %}
            {{- ("<<SYS>>\\n" + system + "\\n<</SYS>>" if inst.llama2 else system) + "\\n\\n" }}
        {%- endif %}
        {{- message.content + inst.trail }}[/INST]
    {%- endif %}
{%- endfor %}"""
# By the marker that tells each. gpt-oss has Phi-3's marker too, so these are tried first.
_CHANNELLED = {
    "<|turn>": TemplateSource("gemma4", _GEMMA4),
    "<|channel|>": TemplateSource("harmony", _HARMONY),
}


def family_template(go: bytes, metadata: Metadata) -> TemplateSource | None:
    """The Go template's markers, or where it has none those of the vocabulary, tell the family."""
    tokens = metadata.encoded.get("tokenizer.ggml.tokens", b"")
    evidence = go if re.sub(rb"(?s)\{\{.*?\}\}|\s", b"", go) else tokens

    def has(marker: str) -> bool:
        return all(marker.encode() in text for text in (evidence, tokens))

    for marker, template in _CHANNELLED.items():
        if has(marker):
            return template
    for name, format in _FORMATS.items():
        if has(format.marker):
            with_bos = metadata.get("tokenizer.ggml.add_bos_token", name == "llama3")
            return TemplateSource(name, format.jinja(bool(with_bos)))
    if b"[/INST]" not in evidence:  # older vocabularies spell it as text
        return None
    inst = {
        "lead": " " * (b"[INST] " in go),
        "trail": " " * (b" [/INST]" in go),
        "apart": has("[SYSTEM_PROMPT]"),
        "llama2": b"<<SYS>>" in go,
    }
    return TemplateSource("inst", f"{{% set inst = {inst} %}}{_INST}")
