"""The settings that an output was made with, kept beside it so that it can be resumed."""

import dataclasses
import datetime
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from beamchat.chat.batch.settings import BATCH_OPTIONS, BatchSettings
from beamchat.chat.errors import InputError
from beamchat.chat.options.declarations import (
    CHECKING,
    MODEL_OPTIONS,
    SEARCH_OPTIONS,
    ModelOptions,
    SearchOptions,
)
from beamchat.chat.textfiles import read_json, read_text
from beamchat.models.checkpoint.find import find_checkpoint
from beamchat.models.files import replacing, user_path

VERSION = 2  # adds `verb`; one with nothing there is written as version 1
START_AFRESH = "Give another -o, or --overwrite to start afresh."

# These decide how fast answers come. An option added later counts until it is listed here.
_SPEED_OPTIONS = ("backend", "device", "threads", "prefix_cache_mb")
# How the input is read is left out too: the rows themselves are compared with the output.
OPTIONS = {
    name: option
    for name, option in (MODEL_OPTIONS | SEARCH_OPTIONS).items()
    if name not in _SPEED_OPTIONS and not name.endswith("_fn") and name != "choices_file"
} | {name: BATCH_OPTIONS[name] for name in ("template", "prompt_column", "no_row_options")}
# A manifest lacks the options that came after it. These values do what beamchat did without them,
# whatever their defaults are today.
BEFORE_IT_EXISTED = {
    "quantize": None,
    "date": None,
    "think": None,
    "think_budget": None,
    "no_row_options": False,
    "top_k": 0,
    "top_p": 1.0,
    "min_p": 0.0,
    "logprobs": None,
    "min_quote_probability": 0.0,
    "diversity_on": "steps",
    "guard": False,
    "show_schema": False,
    "vote": False,
    "check": None,
    "tries": None,
    "check_timeout": 10.0,
    "min_agreement": 0.0,
    "code": False,
    "frequency_penalty": 0.0,
    "presence_penalty": 0.0,
    "logit_bias": (),
}


@dataclass(frozen=True)
class Manifest:
    named: frozenset[str]  # the options that the user gave
    options: Mapping[str, Any]  # every option that bears on answers, defaults included
    fingerprint: str = ""  # of the model
    verb: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # see Verb.identity

    @classmethod
    def of(cls, model: ModelOptions, search: Mapping[str, Any], settings: BatchSettings) -> Self:
        values = vars(model) | vars(SearchOptions.of(search)) | vars(settings)
        named = {"choice" if name == "choices_file" else name for name in search}
        named |= {n for n in OPTIONS if n not in SEARCH_OPTIONS and values[n] != OPTIONS[n].default}
        return cls(frozenset(named & OPTIONS.keys()), {name: values[name] for name in OPTIONS})

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            stored = read_json(path)
            if (
                stored["version"] in range(1, VERSION + 1)
                and stored["options"].keys() <= OPTIONS.keys()
            ):
                options = {n: OPTIONS[n].parse(value) for n, value in stored["options"].items()}
                verb = dict(stored["verb"]) if stored["version"] > 1 else {}
                return cls(frozenset(stored["named"]), options, stored["fingerprint"], verb)
            problem = "was written by a newer beamchat. Upgrade to resume."
        except (KeyError, TypeError, AttributeError, ValueError):
            problem = "is damaged, so the output can't be resumed."
        raise InputError(f"{path} {problem}\n{START_AFRESH}")

    def save(self, path: Path) -> None:
        stored = {"version": VERSION, **dataclasses.asdict(self), "named": sorted(self.named)}
        if not self.verb:
            stored["version"] = 1
            del stored["verb"]
        with replacing(path) as scratch:
            scratch.write_text(json.dumps(stored, indent=2) + "\n", encoding="utf-8")

    @property
    def younger_options(self) -> set[str]:
        """Those that came after the release which saved this."""
        return OPTIONS.keys() - self.options.keys()

    def kept_for(self, now: "Manifest", output: Path) -> dict[str, Any]:
        """The values to carry on with where a default has changed since this was saved.

        An option that the user named, then or now, must still have its value.
        """
        kept, earlier = {}, {**BEFORE_IT_EXISTED, **self.options}
        for name, value in now.options.items():
            before = earlier.get(name, OPTIONS[name].default)
            if json.dumps(before) == json.dumps(value):  # a schema's order matters
                continue
            if name not in {*self.named, *now.named, *CHECKING}:  # no file may supply a command
                kept[name] = before
            elif name != "model":  # one model has many names: the fingerprint tells
                raise InputError(
                    f"{output} was made with {OPTIONS[name].flag} {before!r:.60}, "
                    f"not {value!r:.60}.\n{START_AFRESH}"
                )
        return kept

    def check_verb(self, identity: Mapping[str, Any], output: Path) -> None:
        for flag in {**identity, **self.verb}:
            before, now = self.verb.get(flag), json.loads(json.dumps(identity.get(flag)))
            if json.dumps(before) != json.dumps(now):
                was, given = (
                    "unset" if each is None else f"{each!r:.60}" for each in (before, now)
                )
                raise InputError(
                    f"{output} was made with {flag} {was}, not {given}.\n{START_AFRESH}"
                )

    def check_model(self, model: ModelOptions, output: Path) -> None:
        if fingerprint(model) != self.fingerprint:
            raise InputError(
                f"{output} was made by another model than {model.model}, or its files or its chat "
                f"template have changed.\n{START_AFRESH}"
            )


def fingerprint(model: ModelOptions) -> str:
    """Tells a model from another, or from a retrained self, without reading all its weights."""
    checkpoint = find_checkpoint(model.model)
    digest = hashlib.sha256()
    if model.chat_template and user_path(model.chat_template).is_file():
        digest.update(read_text(user_path(model.chat_template)).encode())
    for part in checkpoint.identity():
        digest.update(part)
    return digest.hexdigest()


def dated(model: ModelOptions) -> ModelOptions:
    """Some chat templates write the date, and all of a batch's rows should see the same one."""
    return dataclasses.replace(model, date=model.date or datetime.date.today().isoformat())
