"""Every model and search option, defined once for flags, Python, `/set`, config and batch rows."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from beamchat.chat.errors import UsageError
from beamchat.chat.options import kinds
from beamchat.chat.options.conflicts import check_conflicts
from beamchat.chat.options.kinds import (
    FUNCTION,
    SWITCH,
    TEXTS,
    integer,
    number,
    one_of,
    option,
    text,
)
from beamchat.models.aliases import ALIASES

MAX_BEAMS = 256
MAX_TRIES = 1024
_SHAPE_OPTIONS = ("choice", "choices_file", "regex", "json_schema", "quote")
NARROWING = ("top_k", "top_p", "min_p")  # what only sampling heeds
FOR_CHATS = ("think", "think_budget", "code", "show_schema")  # raw text is continued as it is
CHECKING = ("check", "check_timeout")  # they run a command, so no row or request may set them
_HEEDED_BY = {"tries": ("vote", "check"), "min_agreement": ("vote",), "check_timeout": ("check",)}

_UNCOUNTED = {"frequency_penalty": 0.0, "presence_penalty": 0.0}
_CONTROLS_OFF = {"repetition_penalty": 1.0, "no_repeat_ngram": 0, **_UNCOUNTED}
_AS_ASKED = {"guard": False, "show_schema": False}
_FOR_CHOICES = {**_CONTROLS_OFF, "length_penalty": 0.0, "groups": 1, "max_similarity": 100.0}
PRESETS: dict[str, dict[str, Any]] = {
    "classic": {
        "beams": 5,
        "max_new_tokens": 200,
        "repetition_penalty": 1.2,
        "penalty_on": "logits",
        "no_repeat_ngram": 3,
        "penalize_prompt": True,
        "patience": 30,
        "max_lag": None,
        **_UNCOUNTED,
        **_AS_ASKED,
    },
    "exact": {**_CONTROLS_OFF, "max_lag": None, **_AS_ASKED},
    "extract": _CONTROLS_OFF,
    "diverse": {
        "beams": 10,
        "groups": 10,
        "diversity_penalty": 3.0,
        "diversity_on": "runs",
        "max_similarity": 70.0,
        "length_penalty": 0.5,  # at 1, an answer that rambles on dilutes its penalties and wins
    },
}


@dataclass(frozen=True)
class ModelOptions:
    """Which model answers, how it is prompted, and where it runs."""

    model: str = option(
        "360m",
        text("NAME"),
        "An alias (see `beamchat models`) or ALIAS:int4, a hub id, a folder, a GGUF file or "
        "ollama:NAME.",
        "-m",
    )
    system: str | None = option(None, text(), "System prompt.", "-s")
    chat_template: str | None = option(
        None, text("NAME|FILE"), "chatml, chatml-compact or a Jinja file; else the model's own."
    )
    template_var: Mapping[str, Any] | None = option(
        None, kinds.ASSIGNMENTS, "A variable for the chat template, such as enable_thinking=false."
    )
    # Variables that stand in the config or the environment are meant for whichever model uses them.
    template_var_optional: bool = field(default=False, kw_only=True)
    date: str | None = option(None, kinds.DATE, "The date that chat templates take as today.")
    backend: str = option("auto", one_of("auto", "native", "torch"), "The kernels to run on.")
    device: str = option("auto", one_of("auto", "cpu", "cuda", "mps"), "The device to run on.")
    threads: int | None = option(None, integer(1, 256), "CPU threads; else one for each core.")
    quantize: str | None = option(
        None,
        one_of("int8", "int4", "off"),
        "Smaller and faster weights; slightly different answers.",
    )
    kv_budget: int | None = option(
        None,
        integer(32, or_word="off"),
        "Hold at most N tokens of keys and values, however long the text.",
    )
    prefix_cache_mb: int = option(
        256, integer(0), "Megabytes of earlier prompts to keep for reuse, besides the latest."
    )
    quantize_in_name: bool = field(default=False, kw_only=True)  # so it is not for another model

    @classmethod
    def of(cls, given: Mapping[str, object]) -> Self:
        named = kinds.parse_options(MODEL_OPTIONS, given)
        options = cls(**named).with_model(named.get("model", cls.model))
        if named.get("quantize", options.quantize) != options.quantize:
            raise UsageError(f"--model {named['model']} can't be combined with another --quantize.")
        return options

    def with_model(self, name: str) -> Self:
        """ALIAS:int4 is that alias, quantised."""
        model, suffix = split_model(name)
        quantize = suffix or (None if self.quantize_in_name else self.quantize)
        return replace(self, model=model, quantize=quantize, quantize_in_name=bool(suffix))


def split_model(name: str) -> tuple[str, str | None]:
    alias, _, suffix = name.lower().rpartition(":")
    return (alias, suffix) if alias in ALIASES and suffix in ("int4", "int8") else (name, None)


@dataclass(frozen=True)
class SearchOptions:
    """How one answer is searched for. Make it with `of`, which checks and completes it."""

    preset: str | None = option(None, one_of(*PRESETS), "A named set of search options.")
    beams: int = option(5, integer(1, MAX_BEAMS), "Width of the search; 1 is greedy.", "-b")
    top: int = option(1, integer(1, MAX_BEAMS), "Return the N best answers.")
    max_new_tokens: int = option(512, integer(1), "Longest answer, in tokens.", "-n")
    min_new_tokens: int = option(0, integer(0), "Shortest answer, in tokens.")
    length_penalty: float = option(1.0, number(-10, 10), "Score = log-probability / length^X.")
    repetition_penalty: float = option(
        1.1, number(0.01, 100), "Penalty on tokens seen before; 1 is off."
    )
    penalty_on: str = option(
        "logprobs", one_of("logprobs", "logits"), "What the repetition penalty scales."
    )
    no_repeat_ngram: int | None = option(
        None,
        integer(0, or_word="auto"),
        "No run of N tokens twice; 0 is off. By default, auto: only loops are broken.",
    )
    penalize_prompt: bool = option(False, SWITCH, "Both repetition controls count the prompt too.")
    frequency_penalty: float = option(
        0.0, number(-2, 2), "Taken off a token's logit for each time that the answer has it."
    )
    presence_penalty: float = option(
        0.0, number(-2, 2), "Taken off a token's logit, once, if the answer has it."
    )
    logit_bias: tuple[tuple[int, float], ...] = option(
        (), kinds.BIASES, "Add X, from -100 to 100, to the logit of the token with this id."
    )
    patience: int = option(0, integer(0), "Idle steps to wait for a better answer.")
    max_lag: int | None = option(
        32, integer(0, or_word="off"), "Steps that settled text may trail by; off is exact search."
    )
    guard: bool = option(
        True, SWITCH, "Keep beams from predictable filler. Giving --max-lag turns it off."
    )
    stop: tuple[str, ...] = option((), TEXTS, "End the answer before this text.")
    think: bool | None = option(
        None, SWITCH, "Reason before answering; else as the model does, but not under a constraint."
    )
    think_budget: int | None = option(
        None, integer(0, or_word="off"), "End the reasoning after N tokens."
    )

    vote: bool = option(
        False, SWITCH, "Work the answer out several ways, and give the commonest conclusion."
    )
    check: str | Callable[[str], object] | None = option(
        None, kinds.COMMAND, "A shell command that gets each candidate on stdin; exit 0 passes it."
    )
    tries: int | None = option(
        None, integer(1, MAX_TRIES), "The most candidates for --vote and --check; else --beams."
    )
    check_timeout: float = option(
        10.0, number(0.01, 86_400), "Seconds after which --check is ended, and the candidate fails."
    )
    min_agreement: float = option(
        0.0, number(0, 1), "Leave the answer empty if a smaller share of the vote agrees; 0 is off."
    )
    code: bool = option(False, SWITCH, "The answer is code or a command alone: no prose, no fence.")

    groups: int = option(1, integer(1, MAX_BEAMS), "Split the beams into diverse groups.")
    diversity_penalty: float = option(
        1.0, number(0, 1e9), "Cost of a token that another group has chosen."
    )
    diversity_on: str = option(
        "steps",
        one_of("steps", "runs"),
        "Where that cost applies: at the same step, or after the same two tokens anywhere.",
    )
    max_similarity: float = option(
        100.0, number(0, 100), "Drop an answer whose chrF with a better one is above X."
    )
    temperature: float = option(0.0, number(0, 100), "Above 0, sample beams at this temperature.")
    seed: int = option(0, integer(0), "Seed for --temperature.")
    top_k: int = option(0, integer(0), "Sample among the N likeliest tokens; 0 is off.")
    top_p: float = option(
        1.0, number(0, 1), "Sample among the likeliest tokens that add up to X; 1 is off."
    )
    min_p: float = option(
        0.0, number(0, 1), "Sample among tokens at least X times as likely as the best; 0 is off."
    )
    logprobs: int | None = option(
        None,
        integer(0, 20, or_word="off"),
        "In JSON, give each token's log-probability, and the N likeliest tokens in its place.",
    )

    choice: tuple[str, ...] = option((), TEXTS, "The answer is one of these.")
    choices_file: tuple[str, ...] | None = option(
        None, kinds.LINES, "A file of choices, one on each line."
    )
    calibrate: bool = option(False, SWITCH, "Correct the choices for the model's own bias.")
    regex: str | None = option(None, text("REGEX"), "The answer matches this expression.")
    json_schema: Mapping[str, Any] | None = option(
        None,
        kinds.JSON_OBJECT,
        "The answer is JSON that fits this schema: a file, or the JSON itself.",
    )
    show_schema: bool | None = option(
        None, SWITCH, "Whether the model sees --json-schema; else it does, if that fits."
    )
    quote: bool = option(False, SWITCH, "The answer is a verbatim span of the user's text.")
    min_quote_probability: float = option(
        0.0, number(0, 1), "Leave the answer empty if no quote is this likely; 0 is off."
    )
    require: tuple[str, ...] = option((), TEXTS, "The answer contains this phrase.")

    score_fn: Callable[[float, int], float] | None = option(
        None, FUNCTION, "Ranks answers, given their summed log-probability and length."
    )
    penalty_fn: Callable[..., Any] | None = option(
        None, FUNCTION, "Changes a beam's next-token log-probabilities, given its tokens so far."
    )

    @classmethod
    def of(cls, given: Mapping[str, object]) -> Self:
        """The options that `given` names, over those of its preset, over the defaults."""
        explicit = kinds.parse_options(SEARCH_OPTIONS, given)
        if listed := explicit.pop("choices_file", None):
            explicit["choice"] = tuple(dict.fromkeys((*explicit.get("choice", ()), *listed)))
        implied = dict(PRESETS.get(explicit.get("preset") or "", {}))
        if explicit.get("choice"):
            implied |= _FOR_CHOICES
        if explicit.get("quote") and not (implied or explicit.get("min_quote_probability")):
            implied = {**_CONTROLS_OFF, "length_penalty": 0.0}  # a reward makes a quote run on
        if explicit.get("temperature"):  # samples are ranked by their draw
            implied.pop("length_penalty", None)
        if "max_lag" in explicit:  # whoever pins the lag gets just that search
            implied["guard"] = False
        if explicit.get("vote") or explicit.get("check"):  # sums and code repeat by nature
            implied.setdefault("repetition_penalty", 1.0)
        values = implied | explicit
        if "beams" not in explicit:
            groups = values.get("groups", 1)
            values["beams"] = groups * math.ceil(values.get("beams", cls.beams) / groups)
        elif implied.get("groups", 1) > 1 and "groups" not in explicit:
            values["groups"] = values["beams"]  # the preset's groups are one beam wide
        return cls(**values)

    def __post_init__(self) -> None:
        beams = self.beams
        if self.tries and not self.judged:
            raise UsageError("--tries needs --vote or --check.")
        if self.top > (most := self.tries or beams) and not self.calibrate:
            flag = "--tries" if self.tries else "--beams"
            raise UsageError(f"--top {self.top} needs at least as many {flag}, not {most}.")
        if self.min_agreement and not self.vote:
            raise UsageError("--min-agreement needs --vote.")
        if self.check_timeout != SearchOptions.check_timeout and not isinstance(self.check, str):
            raise UsageError("--check-timeout needs a --check that is a command.")
        if beams % self.groups:
            raise UsageError(f"--beams {beams} must be a multiple of --groups {self.groups}.")
        if self.min_new_tokens > self.max_new_tokens:
            raise UsageError("--min-new-tokens can't be above --max-new-tokens.")
        if self.calibrate and not self.choice:
            raise UsageError("--calibrate needs choices: give --choice or --choices-file.")
        if self.min_quote_probability and not self.quote:
            raise UsageError("--min-quote-probability needs --quote.")
        for narrowing in map(SEARCH_OPTIONS.__getitem__, NARROWING):
            if not self.temperature and getattr(self, narrowing.name) != narrowing.default:
                raise UsageError(
                    f"{narrowing.flag} narrows a sample: give a --temperature above 0."
                )
        values = ((SEARCH_OPTIONS[name], value) for name, value in vars(self).items())
        check_conflicts({known.flag: value for known, value in values if value != known.default})

    @property
    def constrained(self) -> bool:
        shaped = self.regex is not None or self.json_schema is not None
        return bool(shaped or self.choice or self.quote or self.require)

    @property
    def judged(self) -> bool:
        """Whether a vote or a check picks the answer, among independent candidates."""
        return self.vote or self.check is not None


@dataclass(frozen=True)
class ExampleOptions:
    """Solved rows, which the model is shown as earlier turns."""

    examples: Path | Sequence[Any] | None = option(
        None, kinds.ROWS, "A file of solved rows, in any format that `batch` reads."
    )
    answer_column: str | None = option(
        None, text("NAME"), "The examples' answers; else label, answer or the only other column."
    )
    shots: int | None = option(
        None, integer(0, 1000), "Examples shown at once: if there are more, the N most alike."
    )
    embedder: str = option(
        "sentence-transformers/all-MiniLM-L6-v2",
        text("NAME"),
        "The model that makes vectors of texts.",
    )

    @classmethod
    def of(cls, given: Mapping[str, object]) -> Self:
        return cls(**kinds.parse_options(EXAMPLE_OPTIONS, given))

    def __post_init__(self) -> None:
        if self.examples is None and (self.shots, self.answer_column) != (None, None):
            raise UsageError("--shots and --answer-column need --examples.")
        if not self.embedder.strip():
            raise UsageError("--embedder needs a hub id or a folder.")


EXAMPLE_OPTIONS = kinds.options_of(ExampleOptions)
MODEL_OPTIONS = kinds.options_of(ModelOptions)
SEARCH_OPTIONS = kinds.options_of(SearchOptions)


# What is switched off with an option. A file gives choices too.
DEPENDENTS = {
    "choice": ("choices_file", "calibrate"),
    "quote": ("min_quote_probability",),
    "temperature": NARROWING,
}


def merge(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Combine named options, later layers winning: with their preset and their constraint too."""
    merged: dict[str, Any] = {}
    for layer in layers:
        preset = PRESETS.get(str(layer.get("preset")), {})
        displaced = [*preset]
        if _has_shape(layer):
            displaced += [*_SHAPE_OPTIONS, "stop", "code"]
            if not layer.get("quote"):
                displaced += DEPENDENTS["quote"]
            if not _has_choices(layer):
                displaced += ["calibrate"]
            elif not _has_choices(merged):  # these were meant for free answers
                displaced += [*_FOR_CHOICES, "min_new_tokens", "require"]
        elif _parsed(layer, "code"):
            displaced += [*_SHAPE_OPTIONS, *DEPENDENTS["choice"], *DEPENDENTS["quote"]]
        for switch in ("quote", "temperature"):
            if switch in layer and not layer[switch]:
                displaced += DEPENDENTS[switch]
        if _parsed(layer, "temperature"):  # samples are ranked by their draw
            displaced += ["length_penalty"]
        for name in displaced:
            merged.pop(name, None)
        longest = _parsed({**preset, **layer}, "max_new_tokens")
        if longest and (_parsed(merged, "min_new_tokens") or 0) > longest:
            merged["min_new_tokens"] = longest
        merged |= layer
        if layer.keys() & {"vote", "check"}:
            merged = without_idle_judging(merged, but=layer)
    return merged


def without_idle_judging(named: Mapping[str, Any], but: Collection[str] = ()) -> dict[str, Any]:
    """Less what only a vote or a check would heed, where `named` has none."""
    idle = (n for n, users in _HEEDED_BY.items() if not any(_parsed(named, u) for u in users))
    gone = set(idle).difference(but)
    return {name: value for name, value in named.items() if name not in gone}


def _parsed(named: Mapping[str, Any], name: str) -> Any:
    return SEARCH_OPTIONS[name].parse(named[name]) if name in named else None


def _has_shape(named: Mapping[str, Any]) -> bool:
    """An empty schema is one too: it stands for any JSON."""
    has_pattern = any(named.get(name) is not None for name in ("regex", "json_schema"))
    return has_pattern or _has_choices(named) or bool(named.get("quote"))


def _has_choices(named: Mapping[str, Any]) -> bool:
    return bool(named.get("choice") or named.get("choices_file"))
